"""Divides the stages of a scheduled segment among launches."""

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import describe
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.tensor_domain import MemoryType


def partition(stages: list[Stage]) -> list[list[Stage]]:
    """Groups the stages by launch. A workspace is read in a later launch than it is written."""
    launch: dict[Stage, int] = {}
    for stage in stages:
        earliest = (launch[p] + _is_workspace(p) for p, _ in stage.producers)
        launch[stage] = max(earliest, default=0)
    for stage in reversed(stages):  # anything else moves to the launch of its readers
        readers = {launch[consumer] for consumer, _ in stage.consumers}
        if _is_workspace(stage):
            if stage.domain.inline:
                raise schedule_error(stage.op.result, "a workspace cannot be inlined")
        elif len(readers) > 1:
            names = " and ".join(dict.fromkeys(describe(c.op.result) for c, _ in stage.consumers))
            raise schedule_error(stage.op.result, f"{names} read it in different launches")
        elif readers:
            launch[stage] = readers.pop()
    return [[stage for stage in stages if launch[stage] == n] for n in sorted(set(launch.values()))]


def _is_workspace(stage: Stage) -> bool:
    return stage.domain.memory is MemoryType.WORKSPACE
