"""Defines the pass that schedules every segment."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.scheduling.migration import migrate_segments
from fuser_mlir.scheduling.schedulers.registry import schedule_segment


@dataclass(frozen=True)
class AutoSchedulePass(ModulePass):
    """Schedule each segment with the first scheduler that accepts it."""

    name = "auto-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        migrate_segments(op)
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                if Subgraph.of(function).ops:
                    schedule_segment(function, sizes, device_of(op))
