"""The simulator finds each fault that is put into a product which the scheduler generates."""

import numpy as np
import pytest

from fuser_mlir import ops
from fuser_mlir.dialects import nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel
from fuser_mlir.lowering.kernel_edits import erase
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from fuser_mlir.simulator import GlobalBuffer, SimulationError, simulate
from tests.support.plans import kernels
from tests.support.products import defined, forced, operand

SETTINGS = {"rows": 64, "columns": 64, "warps": 4, "stages": 2, "blocks": 1, "splits": 1}
INPUTS = [operand(320, 192), operand(64, 192)]


@pytest.fixture(scope="module")
def kernel():
    with forced(WarpgroupProductScheduler, ping_pong=True, group=1, **SETTINGS):
        fd = defined(ops.linear, INPUTS)
        fd.validate(INPUTS, device="simulator")
        return kernels(fd, INPUTS, "simulator")[0].ir


def without(op_type, position=None):
    def mutate(function):
        found = ops_within(function, op_type)
        for op in found if position is None else [found[position]]:
            erase(op)

    return mutate


def with_one_more_pending(op_type):
    def mutate(function):
        for op in ops_within(function, op_type):
            op.update(pending=(op.pending.data if op.pending else 0) + 1)

    return mutate


def with_the_slot_for_a_parity(function):
    for op in ops_within(function, nv.MBarrierWaitParityOp):
        op.operands[2] = op.slot


MUTATIONS = {
    "full wait": (without(nv.MBarrierWaitParityOp, 0), "by a bulk load|nothing has written"),
    "empty wait": (without(nv.MBarrierWaitParityOp, -1), "a race in shared memory"),
    "release": (without(nv.MBarrierArriveOp, 0), "a deadlock"),
    "parity": (with_the_slot_for_a_parity, "a deadlock"),
    "turn": (without(nv.NamedBarrierOp), "an earlier phase|nothing has written|arrives twice"),
    "handover": (without(nv.NamedArriveOp), "a deadlock: .* a named barrier"),
    "wgmma fence": (without(nv.WgmmaFenceOp), "no wgmma_fence"),
    "wgmma commit": (without(nv.WgmmaCommitOp), "a wgmma"),
    "wgmma wait": (with_one_more_pending(nv.WgmmaWaitOp), "a wgmma"),
    "proxy fence": (without(nv.ProxyFenceOp), "no proxy fence"),
    "store wait": (with_one_more_pending(nv.BulkStoreWaitOp), "a bulk store|in flight"),
    "warp barriers": (without(nv.WarpBarrierOp), "a race in shared memory"),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_is_found(kernel, name):
    (mutate, message), function = MUTATIONS[name], kernel.function.clone()
    mutate(function)
    arrays = [*INPUTS, np.zeros((320, 64), INPUTS[0].dtype)]
    buffers = [GlobalBuffer(array.ravel().copy(), 0, initialized=True) for array in arrays]
    with pytest.raises(SimulationError, match=message):
        simulate(GpuKernel(function), (1, 1, 1), buffers)
