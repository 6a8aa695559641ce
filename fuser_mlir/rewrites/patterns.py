"""Writing and running pattern rewrites on tensor ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)

from fuser_mlir.dialects.attributes import Literal
from fuser_mlir.dialects.fuser import (
    ELEMENTWISE_OPS,
    ConstantOp,
    ElementwiseOp,
    TensorOp,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.domain.dtypes import DType, Number
from fuser_mlir.domain.replay import replay_domains


class Rewrite:
    """What a rule builds its replacement with. New ops go before the matched one."""

    def __init__(self, op: TensorOp, rewriter: PatternRewriter) -> None:
        self.op, self.rewriter = op, rewriter

    def insert(self, op: TensorOp) -> SSAValue:
        op.location = self.op.location
        return self.rewriter.insert(op).result

    def constant(self, value: Number, dtype: DType) -> SSAValue:
        return self.insert(ConstantOp.make((), dtype, value=Literal.spell(value)))

    def apply(self, name: str, *operands: SSAValue | Number, approx: bool = False) -> SSAValue:
        """An elementwise op. Numbers become constants of the last tensor's type."""
        dtype = type_of([v for v in operands if isinstance(v, SSAValue)][-1]).dtype
        values = [v if isinstance(v, SSAValue) else self.constant(v, dtype) for v in operands]
        return self.insert(ELEMENTWISE_OPS[name].make(values, approx=approx))


Rule = Callable[[TensorOp, Rewrite], SSAValue | Sequence[SSAValue] | None]
"""Returns what replaces the op's results, or `None` and leaves the IR alone."""


@dataclass(frozen=True)
class RulePattern(RewritePattern):
    """A rule as an xDSL pattern. A replacement that the rule built inherits the op's domains."""

    rule: Rule

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, TensorOp):
            return
        last_old = op.prev_op
        if (new := self.rule(op, Rewrite(op, rewriter))) is None:
            return
        results = [new] if isinstance(new, SSAValue) else list(new)
        built: set[object] = set()
        cursor = op.prev_op
        while cursor is not None and cursor is not last_old:
            built.add(cursor)
            cursor = cursor.prev_op
        for result in results:
            if op.domain is not None and result.owner in built:
                set_domain(result, replay_domains(domain_of(op.result), domain_of(result)))
        rewriter.replace(op, [], results)


@dataclass(frozen=True)
class RulesPass(ModulePass):
    """Applies its rules until none matches, in each function that is not scheduled yet."""

    RULES: ClassVar[Sequence[Rule]]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns: list[RewritePattern] = [RulePattern(rule) for rule in self.RULES]
        for function in unscheduled_functions(op):
            applier = GreedyRewritePatternApplier(patterns, dce_enabled=False)
            if PatternRewriteWalker(applier).rewrite_region(function.body):
                erase_dead_ops(function)
                function.update_function_type()


def erase_dead_ops(function: Operation) -> None:
    for op in list(function.walk(reverse=True)):
        if isinstance(op, TensorOp) and not any(result.first_use for result in op.results):
            op.detach()
            op.erase()


def elementwise(value: SSAValue, name: str) -> ElementwiseOp | None:
    """The op that defines a value, if it is that row of the op table."""
    op = value.owner
    return op if isinstance(op, ElementwiseOp) and op.ROW.name == name else None


def constant_of(value: SSAValue) -> Number | None:
    return value.owner.value.value if isinstance(value.owner, ConstantOp) else None
