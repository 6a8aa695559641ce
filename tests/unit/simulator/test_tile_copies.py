"""Tile copies move the boxes that NumPy's slices do, on the simulator and on a GPU alike."""

from math import prod

import numpy as np
import pytest

from fuser_mlir import FuserError, ScheduleError
from fuser_mlir.dialects import nv
from fuser_mlir.domain.symbolic.expr import symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.simulator import SimulationError
from tests.support.gpu_kernels import HandKernel, on_gpu, on_simulator, run


def loader(dtype, origin, **tensor):
    """The kernel loads a box of its first argument, and writes shared memory to its second."""
    k, count = HandKernel(dtype, dtype), prod(tensor["box"])
    source, tile = k.tensor_map(k.buffers[0], **tensor), k.shared(dtype, count)
    k.op(nv.MBarrierInitOp, barrier := k.shared(DType.I64, 1), 1, 1)
    k.barrier()
    with k.when(k.thread.equals(0)):
        k.op(nv.TileLoadOp, source, tile, 0, barrier, 0, *origin)
        k.op(nv.MBarrierArriveOp, barrier, 0)
    k.op(nv.MBarrierWaitParityOp, barrier, 0, 0)
    k.copy(tile, k.buffers[1], count)
    return k.finish()


def storer(dtype, origin, **tensor):
    """The kernel reads its second argument into shared memory, and stores that to its first."""
    k, count = HandKernel(dtype, dtype), prod(tensor["box"])
    target, tile = k.tensor_map(k.buffers[0], **tensor), k.shared(dtype, count)
    k.copy(k.buffers[1], tile, count)
    k.op(nv.ProxyFenceOp)
    k.barrier()
    with k.when(k.thread.equals(0)):
        k.op(nv.TileStoreOp, target, tile, 0, *origin)
        k.op(nv.BulkStoreWaitOp)
    return k.finish()


def numbered(dtype, *shape):
    return (np.arange(prod(shape)) % 251 + 1).astype(dtype.numpy).reshape(shape)


def swizzled(box, swizzle):
    """Within each 128 bytes, the 16-byte chunks swap places by the number of those 128."""
    if not swizzle:
        return box.ravel()
    lines = box.reshape(-1, 8, 16 // box.itemsize)
    return np.concatenate(
        [line[np.arange(8) ^ number % (swizzle // 16)] for number, line in enumerate(lines)]
    ).ravel()


def both_ways(dtype, shape, box, origin, swizzle=0):
    """All lists start with the outermost axis. A gap follows each of the tensor's rows."""
    whole = numbered(dtype, *shape[:-1], shape[-1] + -shape[-1] % 16 + 16)
    strides = [stride // dtype.itemsize for stride in whole.strides[::-1]]
    tensor = {"sizes": shape[::-1], "strides": strides, "box": box[::-1], "swizzle": swizzle}
    window = tuple(slice(start, start + extent) for start, extent in zip(origin, box, strict=True))
    padded = np.pad(whole[..., : shape[-1]], [(0, extent) for extent in box])
    tile = swizzled(padded[window], swizzle)
    _, loaded = run(loader(dtype, origin[::-1], **tensor), whole, np.ones_like(tile))
    np.testing.assert_array_equal(loaded, tile)

    expected, blank = np.zeros_like(whole), np.zeros_like(whole)
    expected[..., : shape[-1]][window] = whole[..., : shape[-1]][window]
    stored, _ = run(storer(dtype, origin[::-1], **tensor), blank + 255, tile)
    np.testing.assert_array_equal(stored, np.where(expected, expected, 255))


@pytest.mark.parametrize("rank", range(1, 6))
def test_a_box_over_every_edge(rank):
    shape, box, origin = [3, 2, 4, 5, 40], [2, 2, 3, 4, 16], [2, 0, 2, 3, 32]
    both_ways(DType.F32, shape[-rank:], box[-rank:], origin[-rank:])


@pytest.mark.parametrize("dtype", [DType.U8, DType.BF16, DType.F32, DType.F64], ids=str)
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_swizzles(dtype, swizzle):
    both_ways(dtype, [50, 160], [32, swizzle // dtype.itemsize], [24, 16], swizzle)


@pytest.mark.parametrize("dtype", [DType.U8, DType.BF16, DType.F32], ids=str)
def test_rows_that_end_within_16_bytes(dtype):
    """They can be loaded. A GPU's store would write on to the end of the 16 bytes."""
    tensor = {"sizes": [37, 5], "strides": [1, 48], "box": [32, 8]}
    x, tile = numbered(dtype, 5, 48), numbered(dtype, 8, 32)
    _, loaded = run(loader(dtype, [16, 0], **tensor), x, tile)
    np.testing.assert_array_equal(loaded, np.pad(x[:, 16:37], [(0, 3), (0, 11)]))
    with pytest.raises(
        ScheduleError, match="axis -1 has .* bytes, and a store writes whole chunks"
    ):
        run(storer(dtype, [16, 0], **tensor), x, tile)


def test_a_load_may_start_before_the_tensor():
    x, tensor = numbered(DType.F32, 4, 8), {"sizes": [8, 4], "strides": [1, 8], "box": [8, 4]}
    _, loaded = run(loader(DType.F32, [-4, -1], **tensor), x, np.ones_like(x))
    np.testing.assert_array_equal(loaded, np.pad(x, [(1, 0), (4, 0)])[:4, :8])


def test_strides_may_overlap_or_repeat_and_sizes_be_huge():
    x = numbered(DType.F32, 64)
    tensor = {"sizes": [1 << 31, 1 << 31, 2], "strides": [1, 4, 0], "box": [8, 3, 2], "offset": 4}
    _, loaded = run(loader(DType.F32, [8, 1, 0], **tensor), x, np.ones((2, 3, 8), np.float32))
    np.testing.assert_array_equal(loaded, [[x[16:24], x[20:28], x[24:32]]] * 2)


@pytest.mark.parametrize(("rows", "pitch"), [(0, 8), (3, 0), (0, 3), (1, 3), (3, 8)])
def test_sizes_are_those_of_the_launch(rows, pitch):
    m, n = symbol("M"), symbol("N")
    tensor = {"sizes": [n, m], "strides": [1, n], "box": [8, 4]}
    x, ones = numbered(DType.F32, rows, pitch), np.ones((4, 8), np.float32)
    if pitch % 4 == 0:
        stored, _ = run(storer(DType.F32, [0, 0], **tensor), x, ones, M=rows, N=pitch)
        np.testing.assert_array_equal(stored, np.ones_like(x))
    _, loaded = run(loader(DType.F32, [0, 0], **tensor), x, ones, M=rows, N=pitch)
    np.testing.assert_array_equal(loaded, np.pad(x, [(0, 4 - rows), (0, 8 - pitch)]))


@pytest.mark.parametrize("launch", [on_simulator, pytest.param(on_gpu, marks=pytest.mark.gpu)])
def test_a_stride_that_no_map_can_have(launch):
    kernel = loader(DType.F32, [0, 0], sizes=[3, 2], strides=[1, symbol("N")], box=[4, 2])
    with pytest.raises(ScheduleError, match="argument 0 .* axis -2 has a stride of 12 bytes"):
        launch(kernel, numbered(DType.F32, 2, 3), numbered(DType.F32, 8), N=3)


@pytest.mark.parametrize(
    ("make", "origin", "size", "message"),
    [
        (loader, [2], 16, "starts at byte 8 of a row, which is no multiple of 16"),
        (storer, [-4], 16, "a tile store starts at a negative coordinate"),
        (loader, [16], 32, "element 23 is out of bounds in argument 0"),
    ],
)
def test_copies_that_a_gpu_faults_on(make, origin, size, message):
    kernel = make(DType.F32, origin, sizes=[size], strides=[1], box=[8])
    with pytest.raises(SimulationError, match=message):
        on_simulator(kernel, numbered(DType.F32, 16), numbered(DType.F32, 8))


STEP = 2.0**-10
UNROUNDED = np.float32([1 + n * STEP / 4 for n in range(12)] + [-1 - STEP / 2, 0, np.inf, np.nan])


@pytest.mark.parametrize(("by_map", "ties"), [(True, [0, 2, 2, 0]), (False, [1, 2, 3, 1])])
def test_rounding_to_tf32(by_map, ties):
    """A load takes a tie to the even neighbour, and the intrinsic away from zero."""
    if by_map:
        kernel = loader(DType.F32, [0], sizes=[16], strides=[1], box=[16], tf32=True)
    else:
        k = HandKernel(DType.F32, DType.F32)
        with k.when(k.thread < 16):
            rounded = k.builder.intrinsic("round_to_tf32", k.load(k.buffers[0], k.thread))
            k.store(rounded, k.buffers[1], k.thread)
        kernel = k.finish()
    steps = [step for n in range(3) for step in (n, n, ties[n], n + 1)]
    expected = [*(1 + step * STEP for step in steps), -1 - ties[3] * STEP, 0, np.inf, np.nan]
    np.testing.assert_array_equal(run(kernel, UNROUNDED, np.zeros(16, np.float32))[1], expected)


def test_a_size_that_the_launch_does_not_have():
    kernel = loader(DType.F32, [0], sizes=[symbol("Q")], strides=[1], box=[8])
    with pytest.raises(FuserError, match="uses the unknown size Q"):
        on_simulator(kernel, numbered(DType.F32, 8), numbered(DType.F32, 8))
