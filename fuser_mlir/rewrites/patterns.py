"""This is the framework for writing and running pattern rewrites on tensor ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)

from fuser_mlir.dialects.fuser import (
    ELEMENTWISE_OPS,
    ConstantOp,
    CopyOp,
    TensorOp,
    TensorType,
    UpdateOp,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.replay import replay_domains
from fuser_mlir.domain.tables.dtypes import DType, Number


class Rewrite:
    """A rule builds its replacement with this. New ops go before the matched one."""

    def __init__(self, op: TensorOp, rewriter: PatternRewriter) -> None:
        self.op, self.rewriter = op, rewriter
        self.built: set[object] = set()

    def insert(self, op: TensorOp) -> SSAValue:
        op.location = self.op.location
        self.built.add(op)
        return self.rewriter.insert(op).result

    def redo(
        self,
        op: TensorOp,
        operands: Sequence[SSAValue],
        logical: Sequence[Base] | None = None,
        dtype: DType | None = None,
        **changes: object,
    ) -> SSAValue:
        """Builds the same op on other operands. What is not given stays, but for the domain."""
        axes = op.type.logical if logical is None else logical
        types = [TensorType.of(axes, dtype or own) for own in op.dtypes]
        new = type(op).create(operands=operands, result_types=types, properties=dict(op.properties))
        new.update(domain=None, **changes)
        return self.insert(new)

    def constant(self, value: Number, dtype: DType) -> SSAValue:
        return self.insert(ConstantOp.make((), dtype, value=Literal.spell(value)))

    def apply(self, name: str, *operands: SSAValue | Number, approx: bool = False) -> SSAValue:
        """Builds an elementwise op. Numbers become constants of the last tensor's type."""
        dtype = type_of([v for v in operands if isinstance(v, SSAValue)][-1]).dtype
        values = [v if isinstance(v, SSAValue) else self.constant(v, dtype) for v in operands]
        return self.insert(ELEMENTWISE_OPS[name].make(values, approx=approx))


Rule = Callable[[TensorOp, Rewrite], SSAValue | Sequence[SSAValue] | None]
"""Returns what replaces the op's results, or `None` and leaves the IR alone."""


@dataclass(frozen=True)
class RulePattern(RewritePattern):
    """Wraps rules as an xDSL pattern.

    The first rule that matches replaces the op.

    A rule need not think of layouts or of aliasing. A replacement that it built inherits the op's
    domains. One that was there before is copied, unless it can stand in as it is.
    """

    rules: Sequence[Rule]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, TensorOp):
            return
        rewrite = Rewrite(op, rewriter)
        for rule in self.rules:
            if (new := rule(op, rewrite)) is not None:
                replace_results(op, [new] if isinstance(new, SSAValue) else new, rewrite)
                return


def replace_results(op: TensorOp, replacements: Sequence[SSAValue], rewrite: Rewrite) -> None:
    """Replaces the matched op or a later one, and erases what only that op needed."""
    results = list[SSAValue]()
    for old, new in zip(op.results, replacements, strict=True):
        if new.owner not in rewrite.built and not _can_stand_in(new, old):
            new = rewrite.insert(CopyOp.make([new]))
        if new.owner in rewrite.built:
            new.name_hint = old.name_hint
            if op.domain is not None:
                set_domain(new, replay_domains(domain_of(old), domain_of(new)))
        results.append(new)
    unused = [operand.owner for operand in op.operands]
    rewrite.rewriter.replace(op, [], results)
    while unused:  # at once, since rules count uses
        producer = unused.pop()
        if producer is rewrite.op or not isinstance(producer, TensorOp):
            continue
        if producer.parent and _is_dead(producer):
            unused += [operand.owner for operand in producer.operands]
            rewrite.rewriter.erase(producer)


def _can_stand_in(new: SSAValue, old: SSAValue) -> bool:
    """Returns whether no layout is lost, and no output comes to alias another tensor."""
    if has_domain(old):
        return False
    is_spare = isinstance(new.owner, TensorOp) and not has_domain(new) and not is_output(new)
    return is_spare or not is_output(old)


def apply_rules(function: FuncOp, rules: Sequence[Rule]) -> bool:
    """Applies the rules until none matches, and returns whether any did."""
    if changed := PatternRewriteWalker(RulePattern(rules)).rewrite_region(function.body):
        erase_dead_ops(function)
        function.update_function_type()
    return changed


@dataclass(frozen=True)
class RulesPass(ModulePass):
    """Applies its rules until none matches, in each function that is not scheduled yet."""

    RULES: ClassVar[Sequence[Rule]]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in unscheduled_functions(op):
            apply_rules(function, self.RULES)


def erase_dead_ops(function: Operation) -> None:
    for op in list(function.walk(reverse=True)):
        if isinstance(op, TensorOp) and not isinstance(op, UpdateOp) and _is_dead(op):
            op.detach()
            op.erase()


def _is_dead(op: Operation) -> bool:
    return not any(result.first_use for result in op.results)


def is_output(value: SSAValue) -> bool:
    """Returns whether anything but a tensor op uses the value."""
    return not all(isinstance(user, TensorOp) for user in users_of(value))


def has_domain(value: SSAValue) -> bool:
    """Returns whether the value's op declares a layout, a sharding or a schedule."""
    return isinstance(value.owner, TensorOp) and value.owner.domain is not None


def is_private(value: SSAValue) -> bool:
    """Returns whether a result has one user and no declared domain, so that it may be removed."""
    return value.has_one_use() and not is_output(value) and not has_domain(value)
