"""Defines the two passes that schedule every segment: one chooses, and the other applies."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.program import CHOICE, consult_sizes, device_of, unscheduled_functions
from fuser_mlir.scheduling.choices import apply_choice, choose
from fuser_mlir.scheduling.migration import migrate_segments


@dataclass(frozen=True)
class ChooseSchedulesPass(ModulePass):
    """Write the cheapest scheduler and parameters on each segment that has no choice yet."""

    name = "choose-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        migrate_segments(op)
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                if CHOICE not in function.attributes and Subgraph.of(function).ops:
                    choose(function, sizes, device_of(op))


@dataclass(frozen=True)
class ApplyChoicesPass(ModulePass):
    """Schedule each segment with the scheduler and the parameters that stand on it."""

    name = "apply-choices"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                if CHOICE in function.attributes:
                    apply_choice(function, sizes, device_of(op))
