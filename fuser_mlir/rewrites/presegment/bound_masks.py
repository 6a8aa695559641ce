"""Finds the keys that a mask of data shows to any row of a tile, and those that it shows to all.

    visible = document[i] == document[j]
    ->  (j in any[i / 128]) & ((j in all[i / 128]) | visible)

The two ranges change nothing, but are formulas of positions. So the first bounds the chain's loop,
and within the second the mask is not computed. Small kernels find them ahead of the chain.

The mask may be a boolean tensor, or a test of tensors. If it differs from row to row, 8 heads must
share it. The chain needs 1,024 keys, or 256 keys and 2²⁴ scores. A mask whose axes a view
regroups, such as a table of blocks, is searched behind that view.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.chains import (
    Chain,
    follow_axes,
    marked_chains,
    own_places,
    sources_of,
    summed_position,
    whole_position,
)
from fuser_mlir.analysis.masks import TRANSPARENT_OPS, hiding_outcome
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import IotaOp, type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import Expr, IntLike, expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.presegment.chain_products import make_private
from fuser_mlir.rewrites.presegment.stacked_chains import LONG_CHAIN, TILE, ChainPass

_GRAIN = 32
"""The ranges count groups of this many keys, so that one test serves many of a thread's scores."""
_BEYOND = DType.I32.highest - _GRAIN
"""This lies past every key, and can still be rounded up to a grain."""
_MIN_SHARERS = 8
"""A mask with a value for each row and key must serve this many heads."""
_MIN_KEYS, _MIN_SCORES = 2 * TILE, 1 << 24
"""A chain that is not long needs this many keys and scores to make up for a further launch."""


class _Mask(NamedTuple):
    value: SSAValue
    hiding: bool
    """This outcome hides a score."""
    keys: int | None
    rows: int | None

    @property
    def is_matrix(self) -> bool:
        return None not in (self.keys, self.rows)


def bound_masks(chain: Chain, t: Tensors) -> None:
    masks = _chosen([mask for mask in _masks_of_data(chain) if _pays(mask, chain, t)])
    if not masks:
        return
    for mask in masks:
        _bound(mask, chain, t.after(mask.value))
    for changed in marked_chains(list(chain.seconds)):
        make_private(changed, Subgraph.around(list(chain.seconds)[-1].result).ops)


def _masks_of_data(chain: Chain) -> Iterator[_Mask]:
    """Lists each of them after those that it is computed from."""
    second, computed = list(chain.seconds.items())[-1]
    if not (own := own_places(second, computed)):
        return
    axes = summed_position(second, computed), list(second.places(computed)).index(own[-1])
    ways = follow_axes(chain, *axes)
    results = [*chain.seconds, *chain.row_sums, *(weights.peak for weights in chain.weights)]
    data = [value for value, terms in ways if any(terms) and _is_data(value, chain)]
    masks = (way for way in ways if dtype_of(way[0]) is DType.BOOL and _reads(way[0], data))
    for mask, terms in sorted(masks, key=lambda way: len(sources_of(way[0]))):
        keys, rows = positions = [whole_position(mask, term) for term in terms]
        is_regrouped = any(term and at is None for term, at in zip(terms, positions, strict=True))
        is_read_once = sum(value is mask for value, _ in ways) == 1
        tests_scores = not chain.firsts.keys().isdisjoint(sources_of(mask))
        if any(terms) and is_read_once and not is_regrouped and not tests_scores:
            if (hiding := hiding_outcome(mask, results)) is not None:
                yield _Mask(mask, hiding, keys, rows)


def _chosen(masks: list[_Mask]) -> list[_Mask]:
    """Picks the masks that come from no other, since those are the cheapest to search.

    Several matrices give way to one mask that combines them, which then needs the only search.
    """
    first: list[_Mask] = []
    for mask in masks:
        if not _reads(mask.value, [each.value for each in first]):
            first.append(mask)
    matrices = [mask.value for mask in first if mask.is_matrix]
    for mask in masks:
        if len(matrices) > 1 and all(_reads(mask.value, [matrix]) for matrix in matrices):
            return [mask, *(each for each in first if not _reads(mask.value, [each.value]))]
    return first


def _is_data(value: SSAValue, chain: Chain) -> bool:
    return value.owner not in chain.ops and not isinstance(value.owner, IotaOp)


def _reads(mask: SSAValue, data: list[SSAValue]) -> bool:
    ops = (op for op in sources_of(mask) if isinstance(op, TRANSPARENT_OPS))
    return not {mask, *(value for op in ops for value in op.operands)}.isdisjoint(data)


def _pays(mask: _Mask, chain: Chain, t: Tensors) -> bool:
    def reaches(value: Expr, least: IntLike) -> bool:
        return t.sizes.holds(at_most(least, value), if_unknown=False)

    scores = product(next(iter(chain.firsts)).type.shape)
    elements = product(axis.size for axis in type_of(mask.value).visible if not axis.is_broadcast)
    is_large = reaches(chain.keys, LONG_CHAIN) or (
        reaches(chain.keys, _MIN_KEYS) and reaches(scores, _MIN_SCORES)
    )
    return is_large and (not mask.is_matrix or reaches(scores, elements * _MIN_SHARERS))


def _bound(found: _Mask, chain: Chain, t: Tensors) -> None:
    mask, hiding, keys, rows = found
    readers = [use for use in mask.uses if use.operation in chain.ops]
    narrow = shown = t("bitwise_not", mask) if hiding else mask
    for axis in type_of(shown).visible:
        narrow = t.slice(narrow, axis.position, 0, 1) if axis.is_broadcast else narrow
    shape = shape_of(narrow)
    rows = None if rows is None or shape[rows] == 1 else rows
    to_any, to_all = (_over_tiles(combiner, narrow, rows, t) for combiner in ("max", "min"))
    to_all = t("bitwise_and", to_all, to_any)  # reductions that read one tensor share a kernel

    def spread(tiles: SSAValue, *axes: int) -> SSAValue:
        return _for_each_row(t.broadcast(t.boundary(tiles), *axes), rows, shape, t)

    if keys is None:  # the mask hides whole rows, as padding does in the keys' gradient
        inside, solid = (t("gt", spread(t.cast(x, DType.I32)), 0) for x in (to_any, to_all))
    else:
        at = t.positions(chain.keys, keys, len(shape), DType.I32)
        grain = t("div", at, _GRAIN)
        inside, solid = (
            t("bitwise_and", t("le", spread(a, keys), grain), t("le", grain, spread(b, keys)))
            for a, b in (_ends(to_any, grain, keys, t), _whole_grains(to_all, at, keys, t))
        )
    new = t("bitwise_and", inside, t("bitwise_or", solid, shown))
    mask.replace_uses_with_if(t("bitwise_not", new) if hiding else new, readers.__contains__)


def _ends(shown: SSAValue, at: SSAValue, keys: int, t: Tensors) -> list[SSAValue]:
    """Returns the least and the greatest `at` that is shown. Without any, the range is empty."""
    ends = ("min", _BEYOND), ("max", -1)
    return [t.reduce(name, [t("where", shown, at, hidden)], keys)[0] for name, hidden in ends]


def _whole_grains(shown: SSAValue, at: SSAValue, keys: int, t: Tensors) -> list[SSAValue]:
    """Returns the first and the last grain that is shown whole, or none if there are gaps."""
    first, last = _ends(shown, at, keys, t)
    (count,) = t.reduce("add", [t.cast(shown, DType.I32)], keys)
    stop = t("where", t("eq", t("add", first, count), t("add", last, 1)), t("add", last, 1), 0)
    return [t("div", t("add", first, _GRAIN - 1), _GRAIN), t("sub", t("div", stop, _GRAIN), 1)]


def _over_tiles(combiner: str, shown: SSAValue, rows: int | None, t: Tensors) -> SSAValue:
    if rows is None:
        return shown
    if t.sizes.holds(at_most(shape_of(shown)[rows], TILE), if_unknown=False):
        return t.broadcast(t.reduce(combiner, [shown], rows)[0], rows)
    return t.reduce(combiner, [t.chunks(shown, rows, TILE, combiner == "min")], rows + 1)[0]


def _for_each_row(tiles: SSAValue, rows: int | None, shape: list[Expr], t: Tensors) -> SSAValue:
    if rows is None or shape_of(tiles)[rows] == 1:
        return tiles
    wide = shape_of(tiles := t.broadcast(tiles, rows + 1))
    wide[rows + 1] = expr(TILE)
    return t.slice(t.merge(t.expand(tiles, wide), rows), rows, 0, shape[rows])


@dataclass(frozen=True)
class BoundMasksPass(ChainPass):
    """Let a chain skip the keys that a mask of data hides, and the mask where it hides none.

    It finds the ranges of keys that the mask shows in part and in whole, which a long chain then
    tests as formulas.
    """

    name = "bound-masks"
    REWRITE = bound_masks
