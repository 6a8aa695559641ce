"""Unrolls and jams the Jam loops of a stage, so that a thread computes a tile of its results.

All of a tile is one block of straight-line code with one evaluator. An element that several results
need, as under overlapping windows, is therefore loaded once and computed once:

    loop.if bid.x * 128 + tid.x < M * 512 {
      loop.bind "t.0" below M          // the tile's place, whose range the simplifier then knows
      loop.bind "t.1" below 512
      loop.load %x at [t.0, 8 * t.1 - 8] when [8 * t.1 >= 8] : vector<8xbf16>      // the halo
      loop.load %x at [t.0, 8 * t.1] : vector<8xbf16>                              // no test
      ...
      loop.store %y at [t.0, 8 * t.1] : vector<8xbf16>
    }
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.joins import find_joins
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import AccumulatingOp, UpdateOp
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.axes.iter_domain import IterDomain, Merge, Split, history
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, less
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr
from fuser_mlir.lowering.loops.elements import Element
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.loops.statements import Statement
from fuser_mlir.lowering.loops.tile_accesses import TileAccesses
from fuser_mlir.lowering.loops.tile_evaluation import TileEvaluator
from fuser_mlir.lowering.loops.tile_order import order_by_loads

MAX_TILE = 256

Place = dict[IterDomain, Expr]
"""A place has the index of each axis that tells one tile from another."""
Symbols = dict[tuple[Expr, Expr], Expr]
"""This maps an index of a place, with its extent, to what stands for it within a tile."""


class Piece(NamedTuple):
    """A piece has the tiles whose index `at`, along an axis of `extent`, is in a range."""

    at: Expr
    extent: Expr
    start: Expr
    stop: Expr


def can_jam(stage: Stage, depth: int) -> bool:
    """Returns whether a stage's loops from `depth` on make a tile. If not, they are only unrolled.

    They do in an output that no other stage has to do with, if splits and merges lead to them.
    """
    domain = stage.domain
    inner = [axis for axis in domain.loop[depth:] if not axis.is_broadcast]
    size = 1
    for axis in inner:
        size *= axis.extent.constant or MAX_TILE + 1
    return (
        not (stage.producers or stage.consumers or isinstance(stage.op, AccumulatingOp | UpdateOp))
        and size <= MAX_TILE
        and all(domain.parallel_type(axis) is ParallelType.JAM for axis in inner)
        and all(isinstance(a, Split | Merge) for a in history(domain.loop) if a.inputs)
    )


def emit_tiles(code: OpenKernel, counters: Mapping[Stage, Mapping[int, Expr]], depth: int) -> None:
    """Emits the stages' loops from `depth` on. Stages with one predicate share what they evaluate.

    `counters` has the counter of each loop around those.
    """
    tensors = [value for stage in counters for value in _tensors(stage)]
    widths = TileAccesses.vector_widths(code, tensors)
    groups: dict[tuple[Condition, ...], dict[Stage, Place]] = {}
    for stage, outer in counters.items():
        place, predicate = _locate(code, stage, [outer[position] for position in range(depth)])
        groups.setdefault(predicate, {})[stage] = place
    for predicate, places in groups.items():
        for piece in _pieces(places):
            inside = (at_most(piece.start, piece.at), less(piece.at, piece.stop)) if piece else ()
            with code.when(*predicate, *inside):
                symbols = _bind(code, places.values(), piece)
                _emit_group(code, places, symbols, depth, TileAccesses(code, widths))


def _tensors(stage: Stage) -> list[SSAValue]:
    return [stage.op.result, *(read.source for read in stage.reads)]


def _locate(
    code: OpenKernel, stage: Stage, outer: Sequence[Expr]
) -> tuple[Place, tuple[Condition, ...]]:
    """Returns the place of this thread's tile, and the conditions for the tile to exist."""
    domain, facts = stage.domain, code.kernel.facts
    inner = domain.loop[len(outer) :]
    first = Statement.at(stage, [*outer, *[ZERO] * len(inner)], Indexer(facts))
    varying = history(inner)
    siblings = (part for axis in varying if isinstance(axis, Split) for part in axis.parts)
    fixed = [a for a in (*domain.logical, *siblings) if a not in varying and not a.is_broadcast]
    place: Place = {axis: first.point[axis] for axis in fixed}
    in_range = (less(index, axis.extent) for axis, index in place.items())
    return place, facts.undecided([*first.predicate, *first.point.first_repeat, *in_range])


def _pieces(places: Mapping[Stage, Place]) -> Sequence[Piece | None]:
    """Divides the tiles at the seams of a cat, so that the code of each computes just one piece."""
    for stage, place in places.items():
        for join in find_joins(stage.op, set(Subgraph.around(stage.op.result).ops)).values():
            joined = stage.domain.logical[join.axis]
            for axis, index in place.items():
                is_outer = isinstance(axis, Split) and axis.source == joined and not axis.is_inner
                side = axis.inner_extent.constant if isinstance(axis, Split) else 1
                if (is_outer or axis == joined) and side:
                    seams = [expr(seam // side) for seam in join.seams if seam % side == 0]
                    ends = itertools.pairwise([ZERO, *seams, axis.extent])
                    return [Piece(index, axis.extent, start, stop) for start, stop in ends]
    return [None]


def _bind(code: OpenKernel, places: Iterable[Place], piece: Piece | None) -> Symbols:
    """Gives each index of a place a symbol, so that the simplifier knows its range."""
    symbols: Symbols = {}
    for key in dict.fromkeys((index, axis.extent) for p in places for axis, index in p.items()):
        start, stop = (piece.start, piece.stop) if piece and piece[:2] == key else (ZERO, key[1])
        if key[0].terms:
            symbols[key] = code.bind(code.builder.index(key[0] - start), stop - start) + start
    return symbols


def _emit_group(
    code: OpenKernel,
    places: Mapping[Stage, Place],
    symbols: Symbols,
    depth: int,
    accesses: TileAccesses,
) -> None:
    builder, facts = code.builder, code.kernel.facts
    last_bind = builder.block.last_op
    evaluator = TileEvaluator(code, accesses)
    for stage, place in places.items():
        inner = stage.domain.loop[depth:]
        known = {axis: symbols.get((index, axis.extent), index) for axis, index in place.items()}
        ranges = (map(expr, range(1 if a.is_broadcast else a.extent.offset)) for a in inner)
        for counters in itertools.product(*ranges):
            indexer = Indexer(facts)
            point = indexer.backward(known | dict(zip(inner, counters, strict=True)))
            mask = facts.undecided([*point.bounds, *point.first_repeat])
            if not any(facts.decide(condition) is False for condition in mask):
                element = Element(stage.op.result, point.of(stage.domain.logical), mask, indexer)
                with blame(stage.op):
                    accesses.write(element, evaluator.evaluate(element, compute=True))
    accesses.store_all()
    order_by_loads(builder.block, last_bind, accesses.streamed())
