"""Finds how much of each tensor a tile of a fusion's outputs needs, and what that costs a thread.

Under windows and shifted slices, neighbouring results need the same elements. A footprint counts
each of those once, as the code of a tile computes it once.
"""

from collections.abc import Mapping, Sequence
from math import gcd, prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.operand_map import lines_up
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.domain.axes.iter_domain import IterDomain, Merge, Resize, Split, history
from fuser_mlir.domain.axes.root import RootDomain
from fuser_mlir.domain.axes.window import Unfold, Window
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.scheduling.common.heuristics import clamp
from fuser_mlir.scheduling.common.memory_order import stored_axes
from fuser_mlir.target.device import VECTOR_BYTES, WARP

_FAR = 1 << 10
"""This stands for a distance that is known only at run time."""
_MAX_REACH = 1 << 9
_CACHE_LINE = 128


class Reach(NamedTuple):
    """Along one axis, a tile needs the elements at `offsets`. The next lies `step` further."""

    offsets: frozenset[int]
    step: int
    across_warp: bool = False
    """This says whether the threads of a warp differ along the axis."""

    def scattered(self, each: int = 1) -> "Reach":
        """Returns the reach if each element needs `each` others, of which none is shared."""
        count = min(len(self.offsets) * each, _MAX_REACH)
        return Reach(frozenset(range(count)), 1, self.across_warp)


_ONE_ELEMENT = Reach(frozenset({0}), 0)
Footprint = tuple[Reach, ...]


class TileCost(NamedTuple):
    instructions: int
    """A thread runs about this many for math and for loads."""
    loads: int
    cache_cycles: int
    """A warp's loads take this many cycles of the L1 cache."""
    words: int
    """The loads fill this many registers."""


class Footprints:
    def __init__(self, fusion: Subgraph, sizes: Sizes, inner: int) -> None:
        """All of the fusion's outputs have one shape, and a warp lies along its axis `inner`."""
        self._fusion, self._sizes, self._inner = fusion, sizes, inner
        self._roots = {
            op: [None if lines_up(op, i) else op.root(i) for i in range(len(op.operands))]
            for op in fusion.ops
        }
        self._work = {op: _instructions(op) for op in fusion.ops}
        self._costs: dict[tuple[int, ...], TileCost] = {}

    def cost(self, tile: tuple[int, ...]) -> TileCost:
        """Returns the cost of a tile, which has a size for each axis of the outputs."""
        if tile not in self._costs:
            needed = self._needed(tile)
            math = sum(work * _size(needed.get(op.result)) for op, work in self._work.items())
            loads = cycles = words = 0
            for source in self._fusion.inputs:
                count, size, pitch = self._loads(source, needed.get(source, ()))
                loads, words = loads + count, words + count * max(size // 4, 1)
                cycles += count * clamp(pitch * WARP // _CACHE_LINE, 1, WARP)
            self._costs[tile] = TileCost(math + loads, loads, cycles, words)
        return self._costs[tile]

    def overlap(self) -> bool:
        """Returns whether results that lie close together need one element of an input twice."""
        needed = self._needed([1] * len(type_of(self._fusion.outputs[0]).visible))
        return any(
            offset + reach.step * distance in reach.offsets
            for source in self._fusion.inputs
            for reach in needed.get(source, ())
            for offset in reach.offsets
            for distance in (range(1, 5) if reach.step else ())
        )

    def _needed(self, tile: Sequence[int]) -> dict[SSAValue, Footprint]:
        whole = tuple(
            Reach(frozenset(range(n)), n, dim == self._inner) for dim, n in enumerate(tile)
        )
        needed = dict.fromkeys(self._fusion.outputs, whole)
        for op in reversed(self._fusion.ops):
            for operand, root in zip(op.operands, self._roots[op], strict=True):
                if (new := needed.get(op.result)) is None:
                    continue
                if root is not None:
                    new = _through(op, root, new, operand) if root.axes else ()
                needed[operand] = (
                    tuple(map(_union, needed[operand], new)) if operand in needed else new
                )
        return needed

    def _loads(self, source: SSAValue, footprint: Footprint) -> tuple[int, int, int]:
        """Returns the number of loads, the bytes of each, and the bytes from thread to thread."""
        itemsize = type_of(source).dtype.itemsize
        if not footprint or not (axes := stored_axes(source)):
            return 1, itemsize, 0
        inner = footprint[type_of(source).visible.index(axes[-1])]
        width = gcd(inner.step, self._sizes.divisor(axes[-1].extent, VECTOR_BYTES // itemsize))
        vectors = len({offset // width for offset in inner.offsets})
        is_strided = any(reach.across_warp for reach in footprint if reach is not inner)
        pitch = _FAR if is_strided else inner.step * itemsize * inner.across_warp
        return _size(footprint) // len(inner.offsets) * vectors, width * itemsize, pitch


def _instructions(op: TensorOp) -> int:
    """Estimates the instructions for one element of an op's result."""
    if isinstance(op, fuser.ReduceTapsOp):
        return prod(op.taps.values())
    # A tile keeps arithmetic on positions symbolic, in 32 bits, and folds most of it.
    return min(instructions(op), 1) if op.type.dtype is DType.I64 else instructions(op)


def _size(footprint: Footprint | None) -> int:
    return 0 if footprint is None else prod(len(reach.offsets) for reach in footprint)


def _union(first: Reach, second: Reach) -> Reach:
    if first is second:
        return first
    step = gcd(first.step, second.step)
    return Reach(first.offsets | second.offsets, step, first.across_warp or second.across_warp)


def _through(op: TensorOp, root: RootDomain, result: Footprint, operand: SSAValue) -> Footprint:
    """Returns the part of an operand that a part of the op's result needs."""
    pairs = zip(root.logical, result, strict=True)
    known: dict[IterDomain, Reach] = {axis: reach for axis, reach in pairs if axis is not None}
    for axis in _derived_axes(*known):
        if isinstance(axis, Merge):
            known[axis.outer], known[axis.inner] = _ONE_ELEMENT, known[axis]
        elif axis.inputs[0] not in known:
            known[axis.inputs[0]] = _source_reach(axis, known)
    if isinstance(op, fuser.ReduceTapsOp):
        known |= {root.axes[dim]: Reach(frozenset(range(n)), 0) for dim, n in op.taps.items()}
    elif isinstance(op, fuser.GatherOp) and operand is op.operands[0]:
        known[root.axes[op.axis.data]] = result[op.axis.data].scattered()
    return tuple(
        _ONE_ELEMENT if own.is_broadcast else known.get(axis, _ONE_ELEMENT)
        for axis, own in zip(root.axes, type_of(operand).visible, strict=True)
    )


@by_identity
def _derived_axes(*logical: IterDomain) -> list[IterDomain]:
    """Returns the transformed axes that lead to these, each ahead of those that it derives from."""
    derived = (axis for axis in history(logical) if axis.inputs)
    return sorted(derived, key=lambda axis: -len(history([axis])))


def _source_reach(axis: IterDomain, known: Mapping[IterDomain, Reach]) -> Reach:
    match axis:
        case Resize():
            shift = axis.left.offset + _FAR * len(axis.left.text) * bool(axis.left.terms)
            return known[axis]._replace(offsets=frozenset(i - shift for i in known[axis].offsets))
        case Split():
            outer, inner = (known[part] for part in axis.parts)
            pitch = axis.inner_extent.constant or _FAR
            offsets = frozenset(i * pitch + j for i in outer.offsets for j in inner.offsets)
            return Reach(
                offsets, inner.step or outer.step * pitch, inner.across_warp or outer.across_warp
            )
        case Unfold():
            positions, taps = (known[part] for part in axis.parts)
            return _under(axis.window, positions, taps)
    return known[axis]


def _under(window: Window, positions: Reach, taps: Reach) -> Reach:
    """Windows overlap at fixed offsets only if each tile starts at the same phase."""
    stride, divisor, dilation = (
        n.constant for n in (window.stride, window.divisor, window.dilation)
    )
    if stride is None or not divisor or not dilation or positions.step * stride % divisor:
        return positions.scattered(len(taps.offsets))
    starts = {(i * stride + window.offset.offset) // divisor for i in positions.offsets}
    offsets = frozenset(start + tap * dilation for start in starts for tap in taps.offsets)
    return Reach(offsets, positions.step * stride // divisor, positions.across_warp)
