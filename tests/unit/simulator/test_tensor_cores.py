"""Each form of `mma` and `wgmma` gives NumPy's product, on the simulator and on a GPU alike."""

import numpy as np
import pytest

from fuser_mlir.dialects import nv
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.gpu.subset import PRODUCT_TYPES
from tests.support.gpu_kernels import HandKernel, run, small_integers

BF16, F16, F32 = DType.BF16, DType.F16, DType.F32
each_type = pytest.mark.parametrize("types", PRODUCT_TYPES, ids=lambda t: f"{t[0]}-{t[1]}")


def load_fragment(k, source, first_row, pitch, first_term, registers):
    """A register holds 4 bytes of terms. With four, the odd ones are 8 rows further down."""
    dtype = next(
        t for types in PRODUCT_TYPES for t in types if str(t) == str(source.type.element_type)
    )
    lanes, halves = 4 // dtype.itemsize, registers // 2
    fragment = k.registers(dtype, registers * lanes)
    for at in range(registers):
        row, term = first_row + k.row + at % halves * 8, (k.quad + at // halves * 4) * lanes
        k.store(k.load(source, row * pitch + first_term + term, lanes), fragment, at * lanes)
    return fragment


def copy_sums(k, sums, columns, is_stored):
    with k.loop(0, columns // 2, unroll=True) as at:
        place = (
            (k.warp * 16 + at // 2 % 2 * 8 + k.row) * columns + at // 4 * 8 + k.quad * 2 + at % 2
        )
        if is_stored:
            k.store(k.load(sums, at), k.buffers[2], place)
        else:
            k.store(k.load(k.buffers[2], place), sums, at)


def mma_kernel(types):
    k, terms = HandKernel(*types, warps=2), 32 // types[0].itemsize
    copy_sums(k, sums := k.registers(types[2], 4), 8, is_stored=False)
    left = load_fragment(k, k.buffers[0], k.warp * 16, terms, 0, 4)
    k.op(nv.MmaOp, sums, 0, left, 0, load_fragment(k, k.buffers[1], 0, terms, 0, 2), 0)
    copy_sums(k, sums, 8, is_stored=True)
    return k.finish()


def shared_operand(k, source, dtype, rows, swizzle, is_transposed, barrier):
    """Loads 128 bytes of terms in panels as wide as the swizzle. Returns four descriptors."""
    terms, width = 128 // dtype.itemsize, swizzle or 16
    inner, outer = (rows, terms) if is_transposed else (terms, rows)
    box, panel = width // dtype.itemsize, outer * width
    tensor = k.tensor_map(source, [inner, outer], [1, inner], [box, outer], swizzle)
    tile = k.shared(dtype, -(-inner // box) * box * outer)
    with k.when(k.thread.equals(0)), k.loop(0, inner, box) as first:
        k.op(nv.TileLoadOp, tensor, tile, first * outer, barrier, 0, first, 0)
    if is_transposed:
        starts, offsets = range(0, 64 * width, 16 * width), (panel, 8 * width)
    else:
        starts = [byte // width * panel + byte % width for byte in range(0, 128, 32)]
        offsets = (16 if swizzle else panel, 8 * width)
    offsets = offsets[::-1] if is_transposed and not swizzle else offsets
    return [k.descriptor(tile, start // 16, *offsets, swizzle) for start in starts]


def wgmma_kernel(types, columns, swizzle, left_form, transpose_right, accumulate):
    k, terms = HandKernel(*types), 128 // types[0].itemsize
    k.op(nv.MBarrierInitOp, barrier := k.shared(DType.I64, 1), 1, 1)
    k.barrier()
    sums, transpose_left = k.registers(types[2], columns // 2), left_form == "transposed"
    if accumulate:
        copy_sums(k, sums, columns, is_stored=False)
    if left_form == "registers":
        firsts = range(0, terms, terms // 4)
        fragments = [load_fragment(k, k.buffers[0], k.warp * 16, terms, at, 4) for at in firsts]
        lefts = [(fragment, 0) for fragment in fragments]
    else:
        fragments = []
        lefts = zip(shared_operand(k, k.buffers[0], types[0], 64, swizzle, transpose_left, barrier))
    rights = shared_operand(k, k.buffers[1], types[1], columns, swizzle, transpose_right, barrier)
    with k.when(k.thread.equals(0)):
        k.op(nv.MBarrierArriveOp, barrier, 0)
    k.op(nv.MBarrierWaitParityOp, barrier, 0, 0)
    k.op(nv.WgmmaFenceOp, sums, *fragments)
    form = {"left_type": str(types[0]), "right_type": str(types[1]), "columns": columns}
    form |= {"transpose_left": transpose_left, "transpose_right": transpose_right}
    for step, (left, right) in enumerate(zip(lefts, rights, strict=True)):
        k.op(nv.WgmmaOp, sums, 0, accumulate or step > 0, right, *left, **form)
    k.op(nv.WgmmaCommitOp)
    k.op(nv.WgmmaWaitOp, sums, *fragments, pending=0)
    copy_sums(k, sums, columns, is_stored=True)
    return k.finish()


def operands(types, rows, columns, term_bytes):
    terms = term_bytes // types[0].itemsize
    shapes = (rows, terms), (columns, terms), (rows, columns)
    return [small_integers(types[at], *shapes[at], seed=at) for at in range(3)]


def product(left, right):
    return left.astype(np.float64) @ right.astype(np.float64).T


def check_wgmma(types=(BF16, BF16, F32), columns=64, swizzle=128, left="shared", **options):
    turned, accumulate = options.get("transpose_right", False), options.get("accumulate", False)
    kernel = wgmma_kernel(types, columns, swizzle, left, turned, accumulate)
    a, b, c = operands(types, 64, columns, 128)
    stored = a.T.copy() if left == "transposed" else a, b.T.copy() if turned else b
    np.testing.assert_array_equal(run(kernel, *stored, c)[2], product(a, b) + c * accumulate)


@each_type
def test_mma(types):
    a, b, c = operands(types, 32, 8, 32)
    np.testing.assert_array_equal(run(mma_kernel(types), a, b, c)[2], product(a, b) + c)


@each_type
@pytest.mark.parametrize("left", ["shared", "registers"])
def test_wgmma_types(types, left):
    check_wgmma(types, 16, left=left, accumulate=True)


@pytest.mark.parametrize("columns", [8, 24, 104, 256])
def test_wgmma_columns(columns):
    check_wgmma(columns=columns)


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize(
    ("left", "transpose_right"), [("shared", False), ("transposed", True), ("registers", True)]
)
def test_wgmma_layouts(swizzle, left, transpose_right):
    check_wgmma((F16, F16, F32), 104, swizzle, left, transpose_right=transpose_right)


@pytest.mark.parametrize("instruction", ["mma", "shared", "registers"])
def test_tf32_ignores_the_last_13_bits(instruction):
    types, is_mma = (F32, F32, F32), instruction == "mma"
    a, b, c = operands(types, *((32, 8, 32) if is_mma else (64, 8, 128)))
    kernel = mma_kernel(types) if is_mma else wgmma_kernel(types, 8, 128, instruction, False, True)
    noisy = [
        (x.view(np.int32) | 0x1FFF * (x != 0)).astype(np.int32).view(np.float32) for x in (a, b)
    ]
    np.testing.assert_array_equal(run(kernel, *noisy, c)[2], product(a, b) + c)
