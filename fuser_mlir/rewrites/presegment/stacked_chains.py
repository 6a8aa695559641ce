"""Rebuilds a chain of products with one more axis in front of all its tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.axis_mapping.operand_map import operand_map
from fuser_mlir.analysis.chains import (
    Chain,
    axis_behind,
    follow_axes,
    marked_chains,
    sources_of,
    summed_position,
    whole_position,
)
from fuser_mlir.analysis.masks import TRANSPARENT_OPS
from fuser_mlir.analysis.online import Weights, dependents
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    ContractOp,
    ElementwiseOp,
    ExpandOp,
    LibraryProductOp,
    PermuteOp,
    ProductOp,
    ReshapeOp,
    SqueezeOp,
    TensorOp,
    ViewOp,
    type_of,
)
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.symbolic.expr import ONE, Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.operand_factors import lined_up
from fuser_mlir.rewrites.patterns import Rewrite, erase_dead_ops, replace_results
from fuser_mlir.rewrites.presegment.chain_products import weighed

LONG_CHAIN = 1024
"""With this many keys, a chain may gain more than a further launch costs."""
TILE = 128
"""A block takes up to this many rows, and up to as many keys in a step."""
_STACKABLE_VIEWS = (BroadcastOp, SqueezeOp, PermuteOp, ReshapeOp, ExpandOp)


class Results(NamedTuple):
    """These are what a chain accumulates. Without weights it has only its product's sums."""

    sums: SSAValue
    peak: SSAValue | None = None
    total: SSAValue | None = None


def can_stack(chain: Chain) -> bool:
    """The chain needs one second product, no biases, and views that keep their axes whole."""
    products = [*chain.firsts, *chain.seconds]
    if len(chain.seconds) > 1 or len(chain.weights) > 1 or any(op.operands[2:] for op in products):
        return False
    ((second, computed),) = chain.seconds.items()
    for value, (keys,) in follow_axes(chain, summed_position(second, computed)):
        if isinstance(op := value.owner, ViewOp) and chain.firsts.keys() & sources_of(value):
            if not _keeps(op, whole_position(value, keys)):
                return False
    results = [*chain.seconds, *chain.row_sums]
    found = (dependents(weights.peak, results) for weights in chain.weights)
    return all(not isinstance(each, str) and len(each.sums) == len(results) for each in found)


def _keeps(view: ViewOp, axis: int | None) -> bool:
    return isinstance(view, _STACKABLE_VIEWS) and axis_behind(view, 0, axis) is not None


def _keys_behind(op: TensorOp, operand: int, keys: int | None) -> int | None:
    """Returns an operand's axis of keys, even if the operand is only expanded along it."""
    if keys is None or not op.operand_type(operand).visible:
        return None
    own = op.type.visible[keys]
    axis = operand_map(op, operand).to_operand[own]
    is_expanded = isinstance(axis, Base) and axis.is_broadcast and axis.size == own.size
    return (
        axis.position if isinstance(axis, Base) and is_expanded else axis_behind(op, operand, keys)
    )


class StackedChain(ABC):
    """A subclass says how the tensors that enter the chain get the axis, and how it is removed.

    Each tensor comes with `keys`, the position of its axis of keys, or `None` if it has none.
    """

    def __init__(self, chain: Chain, t: Tensors, length: Expr) -> None:
        """The new chain has `length` keys."""
        self.chain, self.t, self.length = chain, t, length
        self.weights = chain.weights[0] if chain.weights else None
        self._stacked: dict[tuple[SSAValue, int | None], SSAValue] = {}
        self._statistics: tuple[SSAValue, ...] = ()

    @abstractmethod
    def operand(self, value: SSAValue, keys: int | None) -> SSAValue:
        """Returns what a product reads from memory. It need not get the axis."""

    @abstractmethod
    def source(self, value: SSAValue, keys: int | None) -> SSAValue | None:
        """Returns a tensor that does not come from the scores, or `None` to rebuild its op."""

    @abstractmethod
    def merged(self, parts: Results) -> Results:
        """Removes the axis from the results."""

    def masked(self, value: SSAValue, keys: int, hidden: float) -> SSAValue:
        return value

    def is_guarded(self, weights: Weights) -> bool:
        return weights.is_guarded

    def replace(self) -> None:
        ((second, computed),) = self.chain.seconds.items()
        keys, stored = (summed_position(second, n) for n in (computed, 1 - computed))
        assert keys is not None
        operands = {
            computed: self.masked(self.stack(second.operands[computed], keys), keys + 1, 0.0),
            1 - computed: self.operand(second.operands[1 - computed], stored),
        }
        sums = self._contract(second, [operands[0], operands[1]], None, chained=True)
        results = self.merged(Results(sums, *self._statistics))
        olds = {second: self._rounded(results.sums, second)}
        if self.weights and results.peak and results.total:
            olds |= dict.fromkeys(self.chain.row_sums, results.total)
            olds |= {self.weights.peak: results.peak}
        news = [self.t.like(new, old.result) for old, new in olds.items()]
        for old, new in list(zip(olds, news, strict=True))[1:]:
            old.result.replace_all_uses_with(new)
        for user in users_of(second.result):
            if (
                isinstance(user, CastOp) and user.type.dtype is DType.F32
            ):  # it may skip the rounding
                replace_results(user, [self.t.like(results.sums, user.result)], self.t.rewrite)
        _move_early_readers(second, self.t.rewrite.built)
        replace_results(second, news[:1], self.t.rewrite)

    def stack(self, value: SSAValue, keys: int | None) -> SSAValue:
        if not type_of(value).visible:
            return value
        if (value, keys) not in self._stacked:
            self._stacked[value, keys] = self._stack(value, keys)
        return self._stacked[value, keys]

    def _stack(self, value: SSAValue, keys: int | None) -> SSAValue:
        op = value.owner
        if self.weights and op is self.weights.op and keys is not None:
            return self._weigh(self.weights, keys)
        if isinstance(op, ProductOp) and op in self.chain.firsts:
            axes = (_keys_behind(op, n, keys) for n in (0, 1))
            operands = [self.operand(*pair) for pair in zip(op.operands, axes, strict=True)]
            return self._rounded(self._contract(op, operands, keys), op)
        if not self.chain.firsts.keys() & sources_of(value) and (new := self.source(value, keys)):
            return new
        assert isinstance(op, TensorOp)
        operands = [self.stack(v, _keys_behind(op, n, keys)) for n, v in enumerate(op.operands)]
        return self._redo(op, operands, keys, self.length)

    def can_redo(self, op: object, keys: int) -> bool:
        if isinstance(op, ViewOp):
            return _keeps(op, keys)
        return isinstance(op, TRANSPARENT_OPS) and bool(op.operands) and op in self.chain.ops

    def like_sums(self, statistic: SSAValue) -> SSAValue:
        """Takes a value for each row along the weights' way, to the axes of the second product."""
        ((second, computed),) = self.chain.seconds.items()
        assert self.weights and not isinstance(
            found := dependents(self.weights.peak, [second]), str
        )
        path = found.sums[second][1 : -len(self.weights.to_peak)]
        start = summed_position(second, computed)
        *positions, keys = accumulate(path, lambda at, step: axis_behind(*step, at), initial=start)
        assert keys is not None and start is not None
        value = self.t.broadcast(statistic, keys + 1)
        for (op, _), position in reversed(list(zip(path, positions, strict=True))):
            value = self._redo(op, [value], position, ONE) if isinstance(op, ViewOp) else value
        rank = len(second.type.visible)
        places = [0, *(place + 1 for place in second.places(computed) if place < rank)]
        return lined_up(self.t.squeeze(value, start + 1), places, rank + 1, self.t)

    def _redo(
        self, op: TensorOp, operands: list[SSAValue], keys: int | None, length: Expr
    ) -> SSAValue:
        shape = [(shape_of(operands[0]) or [ONE])[0], *op.type.shape]
        if keys is not None:
            shape[keys + 1] = length
        options: dict[str, Any] = {}
        if isinstance(op, BroadcastOp | SqueezeOp):
            options["axes"] = tuple(axis + 1 for axis in op.axes.data)
        elif isinstance(op, PermuteOp):
            options["order"] = (0, *(axis + 1 for axis in op.order.data))
        elif isinstance(op, CastOp | ElementwiseOp):
            options["approx"] = bool(op.approx)
        return self.t.add(type(op).make(operands, op.type.dtype, sized_axes(shape), **options))

    def _weigh(self, weights: Weights, keys: int) -> SSAValue:
        t, axis = self.t, keys + 1
        scores = self.masked(self.stack(weights.peak.operands[0], keys), axis, float("-inf"))
        (top,) = t.reduce("max", [scores], axis)
        result = weighed(scores, top, [axis], weights.scale, self.is_guarded(weights), t)
        self._statistics = (top, *t.reduce("add", [result], axis))
        return result

    def _contract(
        self, op: ProductOp, operands: list[SSAValue], keys: int | None, chained: bool = False
    ) -> SSAValue:
        left, right = (
            (0,) * (len(shape_of(new)) - len(op.places(n))) + tuple(p + 1 for p in op.places(n))
            for n, new in enumerate(operands)
        )
        logical = [Base(0, 1), *op.type.logical]
        return self.t.add(
            ContractOp.make(operands, None, logical, left=left, right=right, chained=chained)
        )

    def _rounded(self, sums: SSAValue, op: ProductOp) -> SSAValue:
        if isinstance(op, LibraryProductOp) and dtype_of(sums) is not op.type.dtype:
            return self.t.add(CastOp.make([sums], op.type.dtype, approx=bool(op.approx)))
        return sums


def _move_early_readers(last: Operation, built: set[object]) -> None:
    """Moves what reads the new tensors, such as the reciprocal of a row's sum, behind them."""
    assert last.parent is not None
    late = set(built)
    for op in list(last.parent.ops)[: last.parent.get_operation_index(last)]:
        if op not in built and any(operand.owner in late for operand in op.operands):
            late.add(op)
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(last))


@dataclass(frozen=True)
class ChainPass(ModulePass):
    """Rewrites each chain that `chain-products` has marked. New ops go before its last product."""

    REWRITE: ClassVar[Callable[[Chain, Tensors], None]]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in unscheduled_functions(op):
                ops = Subgraph.of(function).ops
                groups = [list(chain.seconds) for chain in marked_chains(ops)]
                for seconds in groups:
                    rewrite = Rewrite(seconds[-1], PatternRewriter(seconds[-1]))
                    for chain in marked_chains(seconds):  # earlier rewrites may have changed it
                        type(self).REWRITE(chain, Tensors(rewrite, sizes, device_of(op)))
                if groups:
                    erase_dead_ops(function)
                    function.update_function_type()
