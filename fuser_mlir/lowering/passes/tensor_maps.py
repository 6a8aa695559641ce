"""Derives a tensor map from the offsets and the bounds checks of a nest of Bulk loops.

    for Bulk r < 128:                                   box     [64, 128]
      for Bulk c < 64:                                  strides [1, K]
        if 128 * m + r < M and 64 * k + c < K:    ->    sizes   [K, M]
          load %a at (128 * m + r) * K + 64 * k + c     origin  [64 * k, 128 * m]

Each loop is an axis of the box, and its bounds check gives the axis a size and an origin. What is
left of the offset goes to the axes that have no check, or to further axes with a box of 1.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal, less
from fuser_mlir.domain.symbolic.expr import (
    ONE,
    ZERO,
    Expr,
    Monomial,
    expr,
    minimum,
    of_atom,
    product,
    split_multiples,
    symbol,
    total,
)
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.passes.magnitudes import magnitude
from fuser_mlir.lowering.passes.swizzles import LINE_BYTES, SWIZZLE_ROWS, SharedLayout
from fuser_mlir.target.device import BULK_COPY_GRANULE, MAX_BOX, MAX_TILE_RANK


@dataclass
class MapAxis:
    box: int
    stride: Expr
    origin: Expr = ZERO
    size: Expr | None = None
    is_checked: bool = False


class TileCopy:
    """`lanes` are the counters of the Bulk loops, with their extents."""

    def __init__(self, kernel: Kernel, lanes: Mapping[str, int], itemsize: int) -> None:
        self.kernel, self.facts, self.lanes, self.itemsize = kernel, kernel.facts, lanes, itemsize
        self.granule = BULK_COPY_GRANULE // itemsize

    def order_in_shared_memory(self, layout: SharedLayout) -> tuple[Expr, list[str]]:
        """Returns the box's first element, and the lanes from the innermost to the outermost."""
        start, steps = self._linear(layout.offset, "shared")
        order, expected = sorted(steps, key=lambda lane: steps[lane].offset), self.itemsize
        for lane in order:
            if steps[lane] != expected:
                raise ScheduleError("a tile must be dense in shared memory, and innermost there")
            expected *= self.lanes[lane]
        alignment = layout.swizzle * SWIZZLE_ROWS if layout.swizzle else LINE_BYTES
        if not self.facts.is_multiple(start, alignment):
            raise ScheduleError(
                f"a tile must start at a multiple of {alignment} bytes in shared memory"
            )
        return start // self.itemsize, order

    def axes(
        self, offset: Expr, order: Sequence[str], bounds: Sequence[Condition], swizzle: int | None
    ) -> tuple[Expr, list[MapAxis]]:
        """Returns the offset of the map's first element, and its axes from the innermost on."""
        start, steps = self._linear(offset, "global")
        if steps[order[0]] != 1:
            raise ScheduleError(
                "a tile must have the same innermost axis in global and shared memory"
            )
        checks = [self._linear(bound.value, "global") for bound in bounds]
        innermost = swizzle // self.itemsize if swizzle else MAX_BOX
        axes: dict[str, MapAxis] = {}
        for lane in order:
            last = next(reversed(axes), None)
            slopes = (steps, *(slope for _, slope in checks))
            if (
                last
                and all(slope[lane] == slope[last] * axes[last].box for slope in slopes)
                and axes[last].box * self.lanes[lane] <= (MAX_BOX if len(axes) > 1 else innermost)
            ):
                axes[last].box *= self.lanes[lane]
            else:
                axes[lane] = MapAxis(self.lanes[lane], steps[lane])
        found = list(axes.values())
        for bound, (room, slopes) in zip(bounds, checks, strict=True):
            checked = [lane for lane in axes if slopes[lane] != 0]
            if not checked and bound.relation == ">=":  # a coordinate below 0 is outside the map
                found.append(MapAxis(1, expr(self.granule), minimum(room, 0), ONE))
                continue
            varying, size = self._separate(room + 1)
            if len(checked) != 1 or slopes[checked[0]] != -1 or bound.relation != ">=":
                raise ScheduleError("a tile copy can only be cut off at the ends of its axes")
            axis = axes[checked[0]]
            if not self.facts.nonnegative(-varying) or (axis.size and axis.origin != -varying):
                raise ScheduleError(
                    "a tile ends at the tensor's edges, so a split within it must divide"
                )
            axis.origin, axis.size = -varying, minimum(size, axis.size or size)
            axis.is_checked = True
        rest, first = self._separate(
            self.facts.simplify(start - total(a.origin * a.stride for a in axes.values()))
        )
        found += self._place(rest, found)
        self._check(first, found, swizzle)
        return first, found

    def ends_evenly(self, innermost: MapAxis) -> bool:
        """The hardware stores whole chunks, so it would write past any other end of a row."""
        assert innermost.size is not None
        is_even = equal(innermost.size % self.granule, 0)
        return not innermost.is_checked or self.kernel.sizes.holds(is_even, if_unknown=True)

    def _place(self, rest: Expr, axes: Sequence[MapAxis]) -> list[MapAxis]:
        """Gives the unchecked axes their origins. Returns further axes for what none can take."""
        for axis in reversed([axis for axis in axes if axis.size is None]):
            origin, left = split_multiples(rest, axis.stride) if axis.stride != 0 else (ZERO, rest)
            if self.facts.nonnegative(origin) and self._fits(origin):
                axis.origin, rest = origin, left
        further = [
            MapAxis(1, stride * index.content, index // index.content)
            for stride, index in self._by_stride(rest).items()
        ]
        if rest.offset or not all(self.facts.nonnegative(axis.origin) for axis in further):
            raise ScheduleError("a tile copy cannot walk its tensor backwards")
        for axis in (*axes, *further):
            axis.size = axis.size or magnitude(axis.origin, self.facts) + axis.box
        return further

    def _by_stride(self, offset: Expr) -> dict[Expr, Expr]:
        """Writes an offset as a sum of indices times strides, such as `N - 40`, which are sizes."""
        strides: dict[Monomial, Expr] = defaultdict(lambda: ZERO)
        for monomial, coefficient in offset.terms:
            sizes = [a for a in monomial if a.symbols.isdisjoint(self.facts.index_extents)]
            index = tuple(atom for atom in monomial if atom not in sizes)
            strides[index] += product(map(of_atom, sizes)) * coefficient
        groups: dict[Expr, Expr] = defaultdict(lambda: ZERO)
        for index, stride in strides.items():
            sign = -1 if stride.offset <= 0 and all(c < 0 for _, c in stride.terms) else 1
            unit = stride * sign // stride.content
            groups[unit] += product(map(of_atom, index)) * (sign * stride.content)
        return groups

    def _check(self, first: Expr, axes: Sequence[MapAxis], swizzle: int | None) -> None:
        width = axes[0].box * self.itemsize
        if len(axes) > MAX_TILE_RANK:
            raise ScheduleError(
                f"a tile copy has at most {MAX_TILE_RANK} axes, and this needs {len(axes)}"
            )
        if (longest := max(axis.box for axis in axes)) > MAX_BOX:
            raise ScheduleError(f"an axis of a tile has at most {MAX_BOX} elements, not {longest}")
        if width % BULK_COPY_GRANULE or width != (swizzle or width):
            needed = (
                f"{swizzle} bytes, like its swizzle"
                if swizzle
                else f"a multiple of {BULK_COPY_GRANULE} bytes"
            )
            raise ScheduleError(f"a row of the tile must have {needed}, not {width}")
        holds = self.kernel.sizes.holds
        if not self.facts.is_multiple(axes[0].origin, self.granule) or not all(
            holds(equal(step % self.granule, 0), if_unknown=True)
            and holds(at_most(0, step), if_unknown=True)
            for step in (first, *(axis.stride for axis in axes[1:]))
        ):
            raise ScheduleError(
                f"rows must start at multiples of {BULK_COPY_GRANULE} bytes in global memory"
            )
        if not all(self._fits(axis.origin) for axis in axes):
            raise ScheduleError("the coordinates of a tile must fit 32 bits")

    def _fits(self, origin: Expr) -> bool:
        return self.kernel.sizes.holds(
            less(magnitude(origin, self.facts), 1 << 31), if_unknown=True
        )

    def _linear(self, value: Expr, memory: str) -> tuple[Expr, dict[str, Expr]]:
        """Returns the value at the first lanes, and its step along each."""
        value, origin = self.facts.simplify(value), dict.fromkeys(self.lanes, 0)
        start = value.substitute(origin)
        steps = {lane: value.substitute({**origin, lane: 1}) - start for lane in self.lanes}
        is_linear = value == start + total(symbol(lane) * step for lane, step in steps.items())
        if not is_linear or any(self._separate(step)[0] != 0 for step in steps.values()):
            raise ScheduleError(f"each Bulk axis must have one stride in {memory} memory")
        return self.facts.simplify(start), steps

    def _separate(self, value: Expr) -> tuple[Expr, Expr]:
        """Returns the terms that depend on an index, and those that depend on sizes alone."""
        indices = self.facts.index_extents
        varying = Expr(
            {m: c for m, c in value.terms if any(not a.symbols.isdisjoint(indices) for a in m)}
        )
        return varying, value - varying
