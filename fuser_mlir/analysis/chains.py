"""Finds the products whose operands are computed from other products, an element at a time.

    scores = q @ k.T
    out = f(scores) @ v

In such a *chain* a tile of the first product's sums can be the second one's operand, so the scores
are never stored. The axis that the second product sums is called the keys, as in attention.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import read_through
from fuser_mlir.analysis.masks import TRANSPARENT_OPS
from fuser_mlir.analysis.online import Weights, weights_of
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import AccumulatingOp, ProductOp, ReduceOp, TensorOp, type_of
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain
from fuser_mlir.domain.axes.simplified import simplified
from fuser_mlir.domain.symbolic.expr import Expr, product

_MAX_OPS = 160
Way = tuple[SSAValue, tuple[IterDomain | None, ...]]
"""A tensor comes with a term for each axis that is followed, or `None` if it lacks that axis."""


class Chain(NamedTuple):
    firsts: dict[ProductOp, Base]
    """Each of these comes with its axis of keys."""
    seconds: dict[ProductOp, int]
    """Each of these comes with the position of the operand that is computed."""
    ops: set[TensorOp]
    """These compute the operands along the keys, and include any maximum that runs online."""

    @property
    def keys(self) -> Expr:
        return next(iter(self.firsts.values())).size

    @property
    def weights(self) -> list[Weights]:
        return [weights for op in self.ops if (weights := weights_of(op))]

    @property
    def row_sums(self) -> list[ReduceOp]:
        """These add a maximum's weights along the keys, as a softmax does."""
        return [
            user
            for weights in self.weights
            for user in users_of(weights.op.result)
            if isinstance(user, ReduceOp) and user.combiner.data == "add"
            if user.type == weights.peak.type
        ]


def find_chains(ops: Sequence[TensorOp], accepts: Callable[[Chain], bool]) -> list[Chain]:
    """Chains that walk the same keys of one product are joined, if the result is accepted."""
    chains: list[Chain] = []
    for chain in (c for op in ops if isinstance(op, ProductOp) for c in _chains_to(op)):
        if not accepts(chain) or any(chain.firsts.keys() & c.seconds.keys() for c in chains):
            continue
        for position, other in enumerate(chains):
            both = Chain(*(a | b for a, b in zip(other, chain, strict=True)))  # type: ignore
            is_shared = other.firsts.items() & chain.firsts.items()
            if is_shared and not _waits_for(chain, other) and accepts(both):
                chains[position] = both
                break
        else:
            if not any(chain.seconds.keys() & other.seconds.keys() for other in chains):
                chains.append(chain)
    return chains


def _waits_for(chain: Chain, other: Chain) -> bool:
    """A gradient needs the forward pass's result, although both have the same scores."""
    fusion = Subgraph.around(next(iter(other.seconds)).result)
    return not fusion.downstream_of(other.seconds).isdisjoint(chain.seconds)


def summed_position(op: ProductOp, operand: int) -> int | None:
    """Returns the one axis of an operand that the product sums."""
    places = op.places(operand)
    summed = [n for n, place in enumerate(places) if op.type.logical[place].is_reduction]
    return summed[0] if len(summed) == 1 else None


def _chains_to(second: ProductOp) -> Iterator[Chain]:
    for operand in (0, 1) if second.domain is None or second.chained else ():
        if (position := summed_position(second, operand)) is not None:
            keys = second.operand_type(operand).visible[position]
            if (chain := _walk(second.operands[operand], keys)) and chain.firsts:
                yield chain._replace(seconds={second: operand})


def _walk(operand: SSAValue, keys: IterDomain) -> Chain | None:
    chain, elements = Chain({}, {}, set()), _elements(operand)
    pending, statistics = [(operand, keys)], set[TensorOp]()
    while pending:
        value, axis = pending.pop()
        op, axis = value.owner, simplified(axis)
        if isinstance(op, ProductOp) and _elements(value) == elements:
            if not isinstance(axis, Base) or chain.firsts.setdefault(op, axis) != axis:
                return None
        elif isinstance(op, AccumulatingOp) and axis.is_broadcast:
            statistics.add(op)
        elif isinstance(op, TRANSPARENT_OPS) and op not in chain.ops:
            chain.ops.add(op)
            if len(chain.ops) > _MAX_OPS:
                return None
            pending += ((v, read_through(op, n, (axis,))[0]) for n, v in enumerate(op.operands))
    peaks = {weights.peak for weights in chain.weights}
    of_scores = {op for op in statistics if chain.firsts.keys() & sources_of(*op.operands)}
    if len(peaks) > 1 or of_scores != peaks:
        return None
    chain.ops.update(peaks)
    return chain


def sources_of(*values: SSAValue) -> set[object]:
    """Returns what tensors are computed from by views and elementwise math, up to a limit."""
    seen, pending = set[object](), [value.owner for value in values]
    while pending and len(seen) <= _MAX_OPS:
        if (source := pending.pop()) not in seen:
            seen.add(source)
            if isinstance(source, TRANSPARENT_OPS):
                pending += (operand.owner for operand in source.operands)
    return seen


def feeding_products(value: SSAValue) -> list[ProductOp]:
    """Returns the products from whose sums a tensor is computed, one element from each."""
    products = (op for op in sources_of(value) if isinstance(op, ProductOp))
    return [op for op in products if _elements(op.result) == _elements(value)]


def own_places(op: ProductOp, operand: int) -> list[int]:
    """Lists the axes of a product along which only this operand varies."""

    def varying(position: int) -> set[int]:
        axes = zip(op.places(position), op.operand_type(position).visible, strict=True)
        return {place for place, axis in axes if not axis.is_broadcast}

    return [p for p in sorted(varying(operand) - varying(1 - operand)) if p < len(op.type.visible)]


def whole_position(value: SSAValue, axis: IterDomain | None) -> int | None:
    """Returns the position of a term in a tensor, if it is all of one axis of a size over 1."""
    if not isinstance(axis, Base) or axis.size == 1:
        return None
    is_whole = type_of(value).shape[axis.position : axis.position + 1] == (axis.size,)
    return axis.position if is_whole else None


def _term_behind(op: TensorOp, operand: int, axis: IterDomain | None) -> IterDomain | None:
    if axis is None or not op.operand_type(operand).shape:
        return None
    return simplified(read_through(op, operand, (axis,))[0])


def axis_behind(op: TensorOp, operand: int, position: int | None) -> int | None:
    """Returns the operand's axis that is walked as one of the result is, if it has one."""
    axis = None if position is None else op.type.visible[position]
    return whole_position(op.operands[operand], _term_behind(op, operand, axis))


def follow_axes(chain: Chain, *positions: int | None) -> list[Way]:
    """Lists the tensors behind the last product's operand, with the terms of its axes there."""
    second, computed = list(chain.seconds.items())[-1]
    visible = second.operand_type(computed).visible
    start = tuple(None if position is None else visible[position] for position in positions)
    found: dict[Way, None] = {(second.operands[computed], start): None}
    pending = list(found)
    while pending:
        value, axes = pending.pop()
        if isinstance(op := value.owner, TRANSPARENT_OPS) and op in chain.ops:
            for n, operand in enumerate(op.operands):
                terms = (_term_behind(op, n, axis) for axis in axes)
                way = operand, tuple(_unless_constant(operand, term) for term in terms)
                if way not in found:
                    found[way] = None
                    pending.append(way)
    return list(found)


def _unless_constant(value: SSAValue, axis: IterDomain | None) -> IterDomain | None:
    is_constant = axis is None or (axis.is_broadcast and whole_position(value, axis) is None)
    return None if is_constant else axis


def _elements(value: SSAValue) -> Expr:
    return product(type_of(value).shape)


def marked_chains(ops: Sequence[TensorOp]) -> list[Chain]:
    """Returns the chains that `chain-products` has prepared."""
    seconds = [op for op in ops if isinstance(op, ProductOp) and op.chained]
    return find_chains(seconds, lambda chain: True)
