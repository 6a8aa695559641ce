"""Runs rules that ask about sizes and the device, and build their ops with `Tensors`."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.expansion.tensors import Tensors
from fuser_mlir.rewrites.patterns import Rewrite, Rule, apply_rules
from fuser_mlir.target.device import Device

SizedRule = Callable[[TensorOp, Tensors], SSAValue | None]


def bound(
    rule: SizedRule, sizes: Sizes, device: Device, only: Container[object] | None = None
) -> Rule:
    def run(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
        return rule(op, Tensors(rewrite, sizes, device)) if only is None or op in only else None

    return run


@dataclass(frozen=True)
class SizedRulesPass(ModulePass):
    ROOT: ClassVar[type[TensorOp] | tuple[type[TensorOp], ...]]
    """The rules can match only in a function with such an op."""
    RULES: ClassVar[Sequence[SizedRule]]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                if ops_within(function, self.ROOT):
                    apply_rules(
                        function, [bound(rule, sizes, device_of(op)) for rule in self.RULES]
                    )
