"""Refuses the stages whose schedule alone shows that they cannot be Async or Matrix copies."""

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import CopyOp
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.indexing import Point
from fuser_mlir.domain.axes.iter_domain import Base, Merge, Split, history
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.loops.storage import Storage
from fuser_mlir.target.device import ASYNC_COPY_BYTES


def check_async_copy(stage: Stage, memory: MemoryType) -> None:
    axis = stage.domain.axes_on(ParallelType.ASYNC)[0]
    size = axis.extent.offset * stage.op.type.dtype.itemsize
    if memory is not MemoryType.SHARED or stage.producers or not isinstance(stage.op, CopyOp):
        rule = "an asynchronous copy is a cache of an input in shared memory"
        raise _refusal(stage, ParallelType.ASYNC, rule)
    if size % ASYNC_COPY_BYTES[0]:
        rule = f"an asynchronous copy moves a multiple of {ASYNC_COPY_BYTES[0]} bytes, not {size}"
        raise _refusal(stage, ParallelType.ASYNC, rule)


def check_matrix_holes(storage: Storage, point: Point, facts: Facts) -> None:
    """A warp stores whole matrices, so no hole in one may share its place with an element."""
    domain, axes = storage.stage.domain, storage.axes()
    if set(axes) <= set(domain.loop):
        return
    lanes = {HARDWARE_IDS[kind].text for kind in THREAD_TYPES}
    lanes.update(point[axis].text for axis in domain.axes_on(ParallelType.MATRIX))
    looped, stored = set(history(domain.loop)), set(history(domain.memory_order))
    is_merged = any(isinstance(axis, Merge) for axis in stored - looped)
    split_alike = {axis.source for axis in looped & stored if isinstance(axis, Split)}
    for bound in point.bounds:
        axis = point.checked[bound]
        has_room = axis in split_alike or (isinstance(axis, Base) and not is_merged)
        if not has_room and not lanes.isdisjoint(bound.value.symbols) and facts.undecided([bound]):
            rule = f"a warp stores whole matrices, so the split of {axis} must divide"
            raise _refusal(storage.stage, ParallelType.MATRIX, rule)


def _refusal(stage: Stage, kind: ParallelType, rule: str) -> ScheduleError:
    domain = stage.domain
    position = domain.loop.index(domain.axes_on(kind)[0])
    return schedule_error(stage.op.result, f"axis {position} of {domain.show(domain.loop)}: {rule}")
