"""Simulates `ldmatrix` and `stmatrix`. A value that nothing has written stays so on its way."""

from typing import Any

import numpy as np

from fuser_mlir.dialects import nv
from fuser_mlir.simulator.memory import Memory
from fuser_mlir.simulator.threads import Mask, SimulationError, Threads
from fuser_mlir.target.device import WARP


def copy_matrices(op: nv.MatrixCopyOp, threads: Threads, mask: Mask, *operands: Any) -> None:
    shared, start, registers, first = operands
    threads.whole_warps(mask, "a copy of matrices")
    run, count = 4 // shared.data.itemsize, op.count.data
    if np.any(threads.active(mask, first)[0] % run):
        raise SimulationError("a fragment starts in the middle of a register")
    rows = shared.cells(start, shared.base, 4 * run, mask, threads)
    matrices = rows.reshape(-1, WARP // 8, 8, 4 * run)[:, :count]
    if op.transposed:
        matrices = matrices.swapaxes(2, 3)
    far = matrices.reshape(-1, count, WARP, run).swapaxes(1, 2).ravel()
    registers.cells(first + count * run - 1, registers.base, 1, mask, threads)
    near = registers.cells(first, registers.base, 1, mask, threads)[:, None] + np.arange(
        count * run
    )
    ids = np.repeat(threads.active(mask, threads.ids)[0], count * run)
    ends: list[tuple[Memory, Any]] = [(shared, far), (registers, near.ravel())]
    (source, read), (target, written) = ends if isinstance(op, nv.LoadMatrixOp) else ends[::-1]
    assert source.written is not None and target.written is not None
    if source.history:
        source.history.read(read, ids, threads)
    target.record_write(written, ids, threads)
    target.data[written], target.written[written] = source.data[read], source.written[read]
