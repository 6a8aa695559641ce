"""The simulator runs warps with roles, and finds each fault that is put into their kernel."""

import numpy as np
import pytest

from fuser_mlir.dialects import nv
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.simulator import SimulationError
from tests.support.gpu_kernels import HandKernel, on_simulator, run, small_integers
from tests.support.specialized_product import specialized_product


def multiply(launch, kernel, m, n, k):
    a, b = small_integers(DType.BF16, m, k), small_integers(DType.BF16, n, k, seed=1)
    out = launch(kernel, a, b, np.zeros((m, n), a.dtype), M=m, N=n, K=k)[2]
    exact = a.astype(np.float32) @ b.astype(np.float32).T
    np.testing.assert_array_equal(out, exact.astype(a.dtype))


@pytest.mark.parametrize("ping_pong", [False, True])
@pytest.mark.parametrize(("m", "n", "k"), [(256, 512, 256), (130, 136, 72)])
def test_a_persistent_product(ping_pong, m, n, k):
    """The blocks have different numbers of tiles, and with ping-pong so have the teams."""
    multiply(run, specialized_product(blocks=3, ping_pong=ping_pong), m, n, k)


REUSED = "no wait lies between a read by a wgmma and a write"
STORING = "no wait lies between a read by a bulk store and a write"
UNLOADED = "nothing has written|no wait lies between a write by a bulk load and a read"
EARLIER_PHASE = "an earlier phase of the same parity"
FAULTS = {
    "no wait for a full slot": UNLOADED,
    "no wait for an empty slot": "no wait lies between .* and a write",
    "no wait for the sums": "between a wgmma and a use of its sums",
    "no wait for the store": STORING,
    "no wait at the end": "the kernel ends with a bulk copy in flight",
    "consumer's phase": "a deadlock",
    "producer's phase": "a deadlock: in block 0, threads 0 to 256 wait for a phase",
    "early release": REUSED,
    "too many pending stores": STORING,
    "too few arrivals": "more threads arrive at an mbarrier than it expects",
    "too many arrivals": "a deadlock: in block 0, threads 0 to 256 wait for a phase",
    "arrival before the loads": UNLOADED,
    "no barrier after the init": "before all threads see it initialized",
    "no barrier after the store's wait": STORING,
    "no barrier before the store": "no barrier lies between a write and a read",
    "no proxy fence": "no proxy fence lies between a write and a bulk store",
    "no wgmma fence": "no wgmma_fence",
    "too many registers": "a deadlock: .* 240 registers, which the register file lacks",
    "no turns": f"{EARLIER_PHASE}|{UNLOADED}",
    "turn not passed on": "a deadlock: .*threads 0 to 255 wait for a named barrier",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found(fault):
    kernel = specialized_product(64, stages=2, blocks=1, ping_pong="turn" in fault, fault=fault)
    with pytest.raises(SimulationError, match=FAULTS[fault]):
        multiply(on_simulator, kernel, 384, 64, 192)


def relay(waits_for_each=True):
    """The second warp hands the first three rows, one at a time or all at once."""
    k = HandKernel(DType.F32, DType.F32, warps=2)
    rows, barriers = k.shared(DType.F32, 4 * 32), k.shared(DType.I64, 2)
    k.op(nv.MBarrierInitOp, barriers, 2, 32)
    k.barrier()
    with k.when(k.warp.equals(0)), k.loop(0 if waits_for_each else 2, 3) as row:
        k.op(nv.MBarrierWaitParityOp, barriers, 0, row % 2)
        k.store(k.load(rows, row * 32 + 31 - k.lane), k.buffers[1], row * 32 + k.lane)
        k.op(nv.MBarrierArriveOp, barriers, 1)
    with k.when(k.warp.equals(1)), k.loop(0, 3) as row:
        k.store(k.load(k.buffers[0], row * 32 + k.lane), rows, row * 32 + k.lane)
        k.op(nv.MBarrierArriveOp, barriers, 0)
        if waits_for_each:
            k.op(nv.MBarrierWaitParityOp, barriers, 1, row % 2)
    return k.finish()


def test_the_warps_of_one_warpgroup_may_have_roles():
    x = small_integers(DType.F32, 3, 32)
    np.testing.assert_array_equal(run(relay(), x, np.zeros_like(x))[1], x[:, ::-1])
    with pytest.raises(SimulationError, match=f"{EARLIER_PHASE}|{UNLOADED}"):
        on_simulator(relay(waits_for_each=False), x, np.zeros_like(x))


def test_both_orders_start_from_the_same_memory():
    k = HandKernel(DType.I32, warps=8)
    k.op(nv.NamedBarrierOp, 1, threads=256)
    k.op(nv.AtomicAddOp, k.builder.constant(1, DType.I32), k.buffers[0], 0)
    assert run(k.finish(), np.array([5], np.int32)) == [261]
