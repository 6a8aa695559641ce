"""Walks a function's ops from last to first, and appends the ops of the backward pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import CustomGradientOp, TensorOp, definition, type_of
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.rewrites.autodiff import softmax
from fuser_mlir.rewrites.autodiff.accumulation import accumulated
from fuser_mlir.rewrites.autodiff.rules import RULES
from fuser_mlir.rewrites.autodiff.scores import repeat_scores
from fuser_mlir.rewrites.autodiff.shifts import cancelling_shifts
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Builder, Term


def active_values(ops: Iterable[TensorOp], variables: Iterable[SSAValue]) -> set[SSAValue]:
    """Returns the values that vary smoothly with the variables."""
    active = set(variables)
    for op in ops:
        if not active.isdisjoint(_differentiated_operands(op)):
            active.update(y for y in op.results if type_of(y).dtype.category >= Category.FLOAT)
    return active


def connected_values(ops: Sequence[TensorOp], results: Iterable[SSAValue]) -> set[SSAValue]:
    """Returns the floats from which a gradient can reach the results, even if it is zero."""
    connected = set(results)
    for op in reversed(ops):
        if not connected.isdisjoint(op.results):
            connected.update(x for x in _differentiated_operands(op) if type_of(x).dtype.is_float)
    return connected


def _differentiated_operands(op: TensorOp) -> Sequence[SSAValue]:
    if isinstance(op, CustomGradientOp):
        return [op.operands[0].owner.operands[0], *(x for x, _ in op.pairs)]  # type: ignore
    return () if isinstance(op, fuser.GradientMarkOp) else op.operands


def ancestors(values: Iterable[SSAValue], boundary: Iterable[SSAValue] = ()) -> set[SSAValue]:
    """Returns the values and all that they are computed from, as far back as the boundary."""
    found, pending, ends = set[SSAValue](), list(values), set(boundary)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if value not in ends and (op := definition(value)):
                pending += op.operands
    return found


def append_gradients(
    function: FuncOp,
    seeds: Sequence[tuple[SSAValue, SSAValue]],
    variables: Sequence[SSAValue],
    sizes: Sizes,
    *,
    atomic: bool = False,
    is_fused: bool = True,
) -> list[SSAValue | None]:
    """Returns the gradient of each variable, or `None` where none arrives.

    `seeds` pairs results with their gradients. The questions that `sizes` is asked are all that the
    ops rely on. `is_fused` says that the two passes will stay one function.
    """
    sweep = _Sweep(function, seeds, variables, sizes, atomic)
    for op in reversed(sweep.ops):
        with blame(op):
            sweep.step(op)
    gradients = list(map(sweep.finished, variables))
    needed = ancestors(filter(None, gradients))
    for op in reversed(sweep.builder.built.values()):
        if needed.isdisjoint(op.results):
            op.detach()
            op.erase()
    if is_fused:
        repeat_scores(sweep.ops, [op for op in sweep.builder.built.values() if op.parent], sizes)
    return gradients


class _Sweep:
    def __init__(
        self,
        function: FuncOp,
        seeds: Sequence[tuple[SSAValue, SSAValue]],
        variables: Sequence[SSAValue],
        sizes: Sizes,
        atomic: bool,
    ) -> None:
        self.builder, self._atomic = Builder(function, sizes), atomic
        results, self._variables = {result for result, _ in seeds}, set(variables)
        needed, self._all_ops = ancestors(results, variables), Subgraph.of(function).ops
        needed -= self._variables
        self.ops = [op for op in self._all_ops if not needed.isdisjoint(op.results)]
        self._active = active_values(self.ops, variables)
        self._shifts = cancelling_shifts(self.ops, results, self._active)
        self._parts: dict[SSAValue, list[Term]] = defaultdict(list)
        self._totals: dict[SSAValue, Term] = {}
        self._custom: dict[SSAValue, dict[SSAValue, None]] = defaultdict(dict)
        """These are the gradients that the user gives a tensor, in terms of `fuser.gradient`."""
        for result, gradient in seeds:
            self._parts[result].append(Term(self.builder, gradient))
        found = (softmax.softmax_at(op) for op in self.ops if op.result in self._active)
        self._softmaxes = {each.op: _within(each, results) for each in found if each}
        self._stand_ins: dict[SSAValue, SSAValue] = {}
        """The backward pass reads these in the place of some of the forward pass's values."""
        for each in self._softmaxes.values():
            self.builder.origin = each.op
            self._stand_ins |= softmax.by_log_sum_exp(each, self.builder)

    def step(self, op: TensorOp) -> None:
        self.builder.origin = op
        gradients = [self._total(y) if y in self._active else None for y in op.results]
        if not any(gradients):
            return
        if any(type_of(v).dtype.is_complex for v in (*op.operands, *op.results)):
            raise FuserError("complex numbers have no gradient: keep the two parts apart")
        if isinstance(op, CustomGradientOp):
            return self._defer(op)
        if found := self._softmaxes.get(op):
            g = softmax.gradient(found, self._forward(op.result), self._totals)
            return self._parts[found.exponent].append(g)
        operands, results = ([*map(self._forward, values)] for values in (op.operands, op.results))
        step = Step(op, self.builder, operands, results, gradients, self._atomic)
        if type(op) not in RULES:
            raise step.refusal("of its own: cut it off with stop_gradient, or give it one")
        for position, operand in enumerate(op.operands):
            if operand in self._active and (g := RULES[type(op)](step, position)):
                self._parts[operand].append(g)

    def finished(self, value: SSAValue) -> SSAValue | None:
        """Returns a tensor's gradient, with its type and all its sizes."""
        total = self._total(value)
        return total and total.cast(type_of(value).dtype).expand(type_of(value).shape).value

    def _forward(self, value: SSAValue) -> Term:
        return Term(self.builder, self._stand_ins.get(value, value))

    def _total(self, value: SSAValue) -> Term | None:
        """Adds up a value's gradient, once all of its uses have been passed."""
        parts = self._parts.pop(value, [])
        for formula in self._custom.pop(value, ()):
            given, tensor = self._instantiate(formula), Term(self.builder, value)
            parts.append(given.cast(tensor.dtype.for_math).expand(tensor.shape))
        if parts and value not in self._shifts:
            self._totals[value] = accumulated(parts)
        return self._totals.get(value)

    def _defer(self, op: CustomGradientOp) -> None:
        """Notes the user's gradients. They may need those of results that come earlier."""
        marked, arguments = op.operands[0], [x for x, _ in op.pairs]
        forward = marked.owner.operands[0]  # type: ignore
        if not self._variables.isdisjoint(ancestors([forward], arguments).difference(arguments)):
            raise FuserError(
                "a function with a custom gradient reads a tensor that needs a gradient, and is "
                "not among its arguments"
            )
        self._totals[marked] = self._totals[op.result]
        for x, formula in op.pairs:
            if x in self._active:
                self._custom[x][formula] = None

    def _instantiate(self, formula: SSAValue) -> Term:
        """Builds the ops behind a user's gradient again, on the gradients that have arrived."""
        values: dict[SSAValue, SSAValue] = {}
        for op in ops_of_formula(formula, self._all_ops):
            self.builder.origin = op
            if isinstance(op, fuser.GradientOp):
                zeros = self.builder.full(op.type.shape, 0, op.type.dtype)
                values[op.result] = self.finished(op.operands[0]) or zeros.value
            elif not values.keys().isdisjoint(op.operands):
                new = self.builder.redo(op, [values.get(v, v) for v in op.operands])
                values.update(zip(op.results, new, strict=True))
        return Term(self.builder, values.get(formula, formula))


def ops_of_formula(formula: SSAValue, ops: Sequence[TensorOp]) -> list[TensorOp]:
    """Returns the ops behind a user's gradient, without those of earlier custom gradients."""
    earlier = (op.result for op in ops if isinstance(op, CustomGradientOp | fuser.GradientOp))
    needed = ancestors([formula], earlier)
    return [op for op in ops if not needed.isdisjoint(op.results)]


def _within(found: softmax.Softmax, results: set[SSAValue]) -> softmax.Softmax:
    """A softmax whose weights are a result themselves does not only weigh a product."""
    links = (op.result for op in (found.op, *found.path[:-1]))
    return found if results.isdisjoint(links) else found._replace(path=[])
