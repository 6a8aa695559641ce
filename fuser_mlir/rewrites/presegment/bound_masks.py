"""Finds the first and the last key that a mask of data shows, so that a chain can skip the rest.

    visible = document[i] == document[j]
    ->  visible & (first[i / 128] <= j) & (j <= last[i / 128])

The new tests change nothing, but are formulas of positions and so bound the loop. A small kernel
computes the bounds for each tile of rows, which pays if many heads or wide keys share them.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.chains import (
    Chain,
    follow_axes,
    marked_chains,
    own_places,
    sources_of,
    summed_position,
)
from fuser_mlir.analysis.masks import TRANSPARENT_OPS, hiding_outcome
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import IotaOp, type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.presegment.chain_products import make_private
from fuser_mlir.rewrites.stacked_chains import LONG_CHAIN, TILE, ChainPass

_MIN_SHARERS = 8
"""A mask with a value for each row and key must serve this many heads."""


def bound_masks(chain: Chain, t: Tensors) -> None:
    second, computed = list(chain.seconds.items())[-1]
    own = own_places(second, computed)
    if not own or not t.sizes.holds(at_most(LONG_CHAIN, chain.keys), if_unknown=False):
        return
    axes = summed_position(second, computed), list(second.places(computed)).index(own[-1])
    ways = follow_axes(chain, *axes)
    results = [*chain.seconds, *chain.row_sums, *(weights.peak for weights in chain.weights)]
    data = [value for value, at in ways if at != (None, None) and _is_data(value, chain)]
    bounded: set[object] = set()
    for mask, (keys, rows) in sorted(ways, key=lambda way: -len(sources_of(way[0]))):
        if dtype_of(mask) is not DType.BOOL or keys is None or not _reads(mask, data):
            continue
        sources, is_read_once = sources_of(mask), sum(value is mask for value, _ in ways) == 1
        if mask in bounded or chain.firsts.keys() & sources or not is_read_once:
            continue
        if (hiding := hiding_outcome(mask, results)) is not None and _pays(mask, rows, chain, t):
            bounded.update(
                [mask],
                (v for op in sources if isinstance(op, TRANSPARENT_OPS) for v in op.operands),
            )
            _bound(mask, hiding, keys, rows, chain, t)
    for changed in marked_chains(list(chain.seconds)) if bounded else ():
        make_private(changed, Subgraph.around(second.result).ops)


def _is_data(value: SSAValue, chain: Chain) -> bool:
    return value.owner not in chain.ops and not isinstance(value.owner, IotaOp)


def _reads(mask: SSAValue, data: list[SSAValue]) -> bool:
    ops = (op for op in sources_of(mask) if isinstance(op, TRANSPARENT_OPS))
    return not {mask, *(value for op in ops for value in op.operands)}.isdisjoint(data)


def _pays(mask: SSAValue, rows: int | None, chain: Chain, t: Tensors) -> bool:
    scores = product(next(iter(chain.firsts)).type.shape)
    elements = product(axis.size for axis in type_of(mask).visible if not axis.is_broadcast)
    is_shared = at_most(elements * _MIN_SHARERS, scores)
    return rows is None or t.sizes.holds(is_shared, if_unknown=False)


def _bound(
    mask: SSAValue, hiding: bool, keys: int, rows: int | None, chain: Chain, t: Tensors
) -> None:
    t = t.after(mask)
    readers = [use for use in mask.uses if use.operation in chain.ops]
    shown = t("bitwise_not", mask) if hiding else mask
    for axis in type_of(shown).visible:
        shown = t.slice(shown, axis.position, 0, 1) if axis.is_broadcast else shown
    at = t.positions(chain.keys, keys, len(shape_of(mask)), DType.I32)
    first, last = (
        _extreme(name, t("where", shown, at, hidden), hidden, keys, rows, t)
        for name, hidden in (("min", DType.I32.highest), ("max", -1))
    )
    inside = t("bitwise_and", t("le", first, at), t("le", at, last))
    new = (
        t("bitwise_or", mask, t("bitwise_not", inside))
        if hiding
        else t("bitwise_and", mask, inside)
    )
    mask.replace_uses_with_if(new, lambda use: use in readers)


def _extreme(
    name: str, places: SSAValue, hidden: int, keys: int, rows: int | None, t: Tensors
) -> SSAValue:
    """Reduces along the keys and within each tile of rows, and gives each row its tile's result."""
    count = 1 if rows is None else shape_of(places)[rows]
    if rows is None or count == 1 or t.sizes.holds(at_most(count, TILE), if_unknown=False):
        axes = sorted({keys, keys if rows is None or count == 1 else rows})
        return t.broadcast(t.boundary(*t.reduce(name, [places], *axes)), *axes)
    axes = sorted((keys + (keys > rows), rows + 1))
    tiles = t.boundary(*t.reduce(name, [t.chunks(places, rows, TILE, hidden)], *axes))
    tiles = t.broadcast(tiles, *axes)
    shape = shape_of(tiles)
    shape[rows + 1] = expr(TILE)
    return t.slice(t.merge(t.expand(tiles, shape), rows), rows, 0, count)


@dataclass(frozen=True)
class BoundMasksPass(ChainPass):
    """Let a chain skip the keys before and after those that a mask of data shows."""

    name = "bound-masks"
    REWRITE = bound_masks
