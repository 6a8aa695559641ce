"""The verifier refuses the instructions that the hardware lacks, and tiles get their alignment."""

import pytest

from fuser_mlir import FuserError
from fuser_mlir.dialects import nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.runtime.cuda.batch_launch import can_batch
from fuser_mlir.runtime.plans import serialization
from fuser_mlir.runtime.plans.joining import Part, join_plans
from fuser_mlir.runtime.plans.plan import Launch, Plan
from fuser_mlir.target.device import DEVICES
from tests.support.gpu_kernels import HandKernel
from tests.support.specialized_product import specialized_product

BF16, F32, E4M3 = DType.BF16, DType.F32, DType.F8E4M3


def wgmma(k, sums=F32, operands="bf16", columns=8, **options):
    tile = k.descriptor(k.shared(BF16, 4096), 0, 16, 1024, 128)
    form = {"left_type": operands, "right_type": operands, "columns": columns, **options}
    k.op(nv.WgmmaOp, k.registers(sums, 128), 0, True, tile, tile, **form)


def mma(k, left, right):
    k.op(nv.MmaOp, k.registers(F32, 4), 0, k.registers(left, 16), 0, k.registers(right, 8), 0)


def tensor_map(k, box, swizzle=None, strides=(1, 64)):
    return k.tensor_map(k.buffers[0], [64, 64], strides, box, swizzle)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda k: wgmma(k, columns=12), "a multiple of 8 up to 256, not 12"),
        (lambda k: wgmma(k, DType.I32), "cannot multiply bf16 by bf16 with i32 sums"),
        (lambda k: wgmma(k, DType.I32, "i8", 40), "8, 24 or a multiple of 16 columns, not 40"),
        (lambda k: wgmma(k, F32, "f32", transpose_right=True), "16 bits can be transposed"),
        (lambda k: mma(k, BF16, DType.F16), "nv.mma is not supported on"),
        (lambda k: tensor_map(k, [64, 300]), "1 to 256 elements along each axis"),
        (lambda k: tensor_map(k, [4, 8]), "8 bytes, which is no multiple of 16"),
        (lambda k: tensor_map(k, [32, 8], 128), "64 bytes, and its swizzle 128"),
        (lambda k: tensor_map(k, [8, 8], 16), "32, 64 or 128 bytes, not 16"),
        (lambda k: tensor_map(k, [8, 8], strides=(2, 64)), "the innermost stride is 1"),
        (
            lambda k: k.op(nv.TileStoreOp, tensor_map(k, [8, 8]), k.shared(BF16, 64), 0, 0),
            "the origin has 1 coordinates, and the box 2",
        ),
        (lambda k: k.op(nv.NamedBarrierOp, 1, threads=256), "of the 128 threads of a block"),
        (lambda k: k.op(nv.SetRegistersOp, count=20), "from 24 to 256, not 20"),
        (lambda k: k.op(nv.SetRegistersOp, count=40), "needs nv.resident_blocks"),
        (lambda k: k.op(nv.WgmmaFenceOp, k.shared(F32, 4)), "cannot hold a fragment"),
    ],
)
def test_refusals(add, message):
    add(k := HandKernel(BF16))
    with pytest.raises(FuserError, match=message):
        k.finish(resident_blocks=0)


@pytest.mark.parametrize(
    ("add", "arch", "message"),
    [
        (wgmma, 100, "nv.wgmma: only sm_90 has it, and the device is sm_100"),
        (lambda k: tensor_map(k, [8, 8]), 89, "needs sm_90 or later, and the device is sm_89"),
        (lambda k: mma(k, E4M3, E4M3), 80, "needs sm_89 or later, and the device is sm_80"),
    ],
)
def test_instructions_that_a_device_lacks(add, arch, message):
    add(k := HandKernel(BF16, device=DEVICES["h100"]._replace(arch=arch)))
    with pytest.raises(FuserError, match=message):
        k.finish()


def test_tiles_come_first_and_waste_nothing():
    kernel = specialized_product(256, stages=4)
    offsets = [op.offset.data for op in ops_within(kernel.ir.function, nv.SharedOp)]
    assert offsets == [224 << 10, (224 << 10) + 32, 0, 64 << 10, 192 << 10]
    assert kernel.shared_bytes == (224 << 10) + 64
    assert "__align__(1024) char shared[]" in kernel.source
    assert kernel.compiled(90).spilled_bytes == 0


def test_tensor_maps_survive_what_happens_to_plans():
    kernel, sizes = specialized_product(64), {"M": 5, "N": 16, "K": 24}
    assert kernel.written == (2,) and not can_batch(kernel, sizes)
    plan = serialization.loads(
        serialization.dumps(Plan((), {}, (Launch(kernel, (0, 1, 2)),), 3, ()))
    )
    assert plan.kernels[0].tensor_maps == kernel.tensor_maps
    joined, _ = join_plans([Part(plan, sizes, [0, 1, 2])], 3)
    assert [m.at({}).sizes for m in joined.kernels[0].tensor_maps] == [(24, 5), (24, 16), (16, 5)]
