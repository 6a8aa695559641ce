"""Runs rules that ask about sizes and the device, and build their ops with `Tensors`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.rewrites.expansion.tensors import Tensors
from fuser_mlir.rewrites.patterns import Rule, apply_rules

SizedRule = Callable[[TensorOp, Tensors], SSAValue | None]


@dataclass(frozen=True)
class SizedRulesPass(ModulePass):
    ROOT: ClassVar[type[TensorOp] | tuple[type[TensorOp], ...]]
    """The rules can match only in a function with such an op."""
    RULES: ClassVar[Sequence[SizedRule]]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:

            def bound(rule: SizedRule) -> Rule:
                return lambda matched, rewrite: rule(
                    matched, Tensors(rewrite, sizes, device_of(op))
                )

            for function in unscheduled_functions(op):
                if ops_within(function, self.ROOT):
                    apply_rules(function, list(map(bound, self.RULES)))
