"""The reduction scheduler and the persistent schedulers share this schedule.

Rows go to blocks. The columns of a row are cut, innermost first, into threads, the blocks of a
cluster, a batch for each thread, more blocks, and serial steps. Vectors lie along the rows or
the columns, whichever are contiguous in memory.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import ReduceOp, ScanOp, domain_of, type_of
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.tables.op_table import COMBINERS
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.frame import Axes, Frame
from fuser_mlir.scheduling.common.kept_values import kept_values
from fuser_mlir.scheduling.common.tiler import Tiler


@dataclass(frozen=True)
class RowParameters:
    vector: int
    row_threads: int
    column_threads: int
    batch: int
    """A thread has this many loads in flight together."""
    cluster: int = 1
    """This many blocks share a row, and combine their results in distributed shared memory."""
    blocks: int = 1
    """This many blocks share a row, and leave partial results for a second launch."""
    skew: bool = False
    """With a skew, rows are cut at the vector boundaries of memory instead of from their start."""
    persistent: bool = False
    """A persistent row stays in registers between passes. It must then take one serial step."""
    contiguous_batch: bool = False
    """A thread's batch then consists of neighbouring columns, and the threads come outside it."""
    periodic: bool = False
    """The steps along a row are then independent, and each has a block of its own."""
    resident: int = 0
    """Each multiprocessor must hold this many blocks, if all of them are to run at once."""
    keep: bool = False
    """Costly values that several passes need then stay in registers too."""


def schedule_rows(frame: Frame, parameters: RowParameters) -> list[ReduceOp]:
    """Schedules all stages. Returns the reductions that leave partial results, if any do."""
    first_pass = [stage for stage in frame.axes if not stage.producers]
    loads = frame.reduced_loads(list(frame.axes) if parameters.persistent else first_pass)
    kept = kept_values(frame) if parameters.keep else []
    for value in kept:
        tile(value.tensor, Axes(*value.walk), frame, parameters)
    positions: dict[SSAValue, int] = {}
    for load in loads:
        cache = schedule.cache_after(load.tensor, load.users)
        # Loops of different kinds stay apart, so that all loads start before the kept values' math.
        tiler = tile(cache, Axes(*load.walk), frame, parameters, unroll=bool(kept))
        if not parameters.persistent:
            positions[cache] = tiler.after("column")
    partials: list[ReduceOp] = []
    for stage, axes in frame.axes.items():
        op = stage.op
        is_cached = parameters.persistent or not stage.producers
        tiler = tile(op.result, axes, frame, parameters, unroll=not (loads and is_cached))
        if isinstance(op, ReduceOp):
            if parameters.blocks > 1:
                op = leave_partials(op, tiler, innermost=frame.is_inner)
                partials.append(op)
            if not parameters.persistent and (chunk := _fold_chunks(op, tiler)):
                positions[chunk] = tiler.after("column")
        elif isinstance(op, ScanOp) and not parameters.persistent:
            positions[op.result] = tiler.after("column")
    schedule.inline(positions)
    if parameters.resident:
        schedule.keep_resident(frame.reference.op.result, parameters.resident)
    return partials


def tile(
    tensor: SSAValue, axes: Axes, frame: Frame, parameters: RowParameters, unroll: bool = False
) -> Tiler:
    tiler = Tiler(tensor, row=axes.row, column=axes.column)
    if parameters.skew and axes.column is not None:
        tiler.skew("column", "row", axes.column.extent, parameters.vector)
    tiler.split("column" if frame.is_inner else "row", lane=parameters.vector)
    tiler.split("row", row_thread=parameters.row_threads)
    across = {"column_thread": parameters.column_threads, "cluster": parameters.cluster}
    batch = {"batch": parameters.batch}
    factors = batch | across if parameters.contiguous_batch else across | batch
    tiler.split("column", **factors, block=parameters.blocks)
    threads = (ParallelType.TIDY, ParallelType.TIDX)
    row_thread, column_thread = threads if frame.is_inner else reversed(threads)
    loops = {
        "row": ParallelType.BIDX,
        "row_thread": row_thread,
        "block": ParallelType.BIDY,
        "cluster": ParallelType.CLUSTER,
        "column_thread": column_thread,
        "column": ParallelType.SERIAL,
        "batch": ParallelType.UNROLL if unroll else ParallelType.SERIAL,
        "lane": ParallelType.VECTORIZE,
    }
    if parameters.periodic:
        loops |= {"row": ParallelType.BIDY, "column": ParallelType.BIDX}
    tiler.arrange(loops)
    return tiler


def _reduced(op: ReduceOp, positions: list[int]) -> list[int]:
    loop = domain_of(op.result).loop
    return [position for position in positions if loop[position].is_reduction]


def leave_partials(op: ReduceOp, tiler: Tiler, innermost: bool) -> ReduceOp:
    """Reduces all but the block axis into a workspace, laid out for the second launch to read."""
    within_block = tiler.positions([name for name in tiler.names if name != "block"])
    partial = schedule.rfactor(op.result, _reduced(op, within_block))
    assert isinstance(partial, ReduceOp)
    domain = domain_of(partial.result)
    block = domain.loop[tiler.names.index("block")]
    others = [axis for axis in type_of(partial.result).logical if axis != block]
    schedule.set_allocation(partial.result, [*others, block] if innermost else [block, *others])
    schedule.set_memory(partial.result, MemoryType.WORKSPACE)
    return partial


def _fold_chunks(op: ReduceOp, tiler: Tiler) -> SSAValue | None:
    """For a combiner that is cheaper by the chunk than by element, factors out a step's chunk."""
    chunk = _reduced(op, tiler.positions(["batch", "lane"]))
    if not COMBINERS[op.combiner.data].folds_by_chunk or len(op.operands) > 1 or not chunk:
        return None
    return schedule.rfactor(op.result, chunk).result
