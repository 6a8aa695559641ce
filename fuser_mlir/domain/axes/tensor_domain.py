"""Holds a tensor's domains and the rest of its schedule, with the transforms that edit them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from fuser_mlir.domain.axes.iter_domain import (
    Base,
    Fold,
    IterDomain,
    Merge,
    Skew,
    Split,
    Swizzle,
    history,
    resize,
    split,
)
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.root import RootDomain
from fuser_mlir.domain.symbolic.expr import IntLike, expr
from fuser_mlir.errors import ScheduleError


class ParallelType(Enum):
    SERIAL = "Serial"
    BIDX = "BIDx"
    BIDY = "BIDy"
    BIDZ = "BIDz"
    CLUSTER = "Cluster"
    TIDX = "TIDx"
    TIDY = "TIDy"
    TIDZ = "TIDz"
    DIDX = "DIDx"
    DIDY = "DIDy"
    DIDZ = "DIDz"
    VECTORIZE = "Vectorize"
    UNROLL = "Unroll"
    UNSWITCH = "Unswitch"
    JAM = "Jam"
    BULK = "Bulk"
    ASYNC = "Async"
    MATRIX = "Matrix"
    MMA = "Mma"
    WGMMA = "Wgmma"
    PING_PONG = "PingPong"
    ONLINE = "Online"
    BOUNDED = "Bounded"

    __hash__ = object.__hash__  # Enum's runs Python code


THREAD_TYPES = (ParallelType.TIDX, ParallelType.TIDY, ParallelType.TIDZ)
GRID_TYPES = (ParallelType.BIDX, ParallelType.BIDY, ParallelType.BIDZ)
DEVICE_TYPES = (ParallelType.DIDX, ParallelType.DIDY, ParallelType.DIDZ)
LAUNCH_TYPES = (*GRID_TYPES, ParallelType.CLUSTER, *THREAD_TYPES)
VECTOR_TYPES = (ParallelType.VECTORIZE, ParallelType.ASYNC)
INSTRUCTION_TYPES = (ParallelType.MMA, ParallelType.WGMMA)


class MemoryType(Enum):
    LOCAL = "local"
    SHARED = "shared"
    GLOBAL = "global"
    WORKSPACE = "workspace"  # global memory that one launch writes and later launches read


Contiguity = tuple[bool | None, ...]


def dense(axes: Sequence[IterDomain], flag: bool = True) -> Contiguity:
    """Gives `flag` to each axis that takes storage, and `None` to the others."""
    return tuple(None if axis.is_broadcast or axis.is_reduction else flag for axis in axes)


@dataclass(frozen=True)
class TensorDomain:
    """`loop` and `allocation` derive from `logical`, which derives from `root`."""

    logical: tuple[Base, ...]
    loop: tuple[IterDomain, ...]
    contiguity: Contiguity
    allocation: tuple[IterDomain, ...] | None = None
    root: RootDomain | None = None
    """Only rfactor sets this. The root domain of any other result follows from its op."""
    parallel: Mapping[IterDomain, ParallelType] = field(default_factory=dict)
    memory: MemoryType | None = None
    inline: int = 0
    """The tensor shares this many leading loops with its consumers."""
    buffers: int = 1
    """This is the depth of circular buffering."""
    mesh: Mesh | None = None
    """These devices hold the tensor. It is replicated along mesh axes that no DID axis uses."""
    specialized: bool = False
    """A warp that does nothing else fills the circular buffer."""

    @staticmethod
    def of(logical: tuple[Base, ...]) -> TensorDomain:
        return TensorDomain(logical, logical, dense(logical))

    @property
    def visible(self) -> tuple[Base, ...]:
        """Consumers see these logical axes, which exclude the reductions."""
        return tuple(axis for axis in self.logical if not axis.is_reduction)

    @property
    def memory_order(self) -> tuple[IterDomain, ...]:
        return self.logical if self.allocation is None else self.allocation

    @property
    def is_scheduled(self) -> bool:
        """A scheduled tensor has loops and a buffer of its own. Any other is recomputed."""
        placed = self.parallel or self.memory or self.inline or self.buffers > 1
        return bool(placed or self.loop != self.logical)

    @property
    def is_bulk_copy(self) -> bool:
        return any(self.parallel_type(axis) is ParallelType.BULK for axis in self.loop)

    @property
    def instruction(self) -> ParallelType | None:
        """This is the tensor-core instruction that the trailing loop axes stand for, if any."""
        kinds = map(self.parallel_type, self.loop)
        return next((kind for kind in kinds if kind in INSTRUCTION_TYPES), None)

    @property
    def online_depth(self) -> int | None:
        """In the loop at this position, consumers read what a reduction has found so far."""
        return next((self.loop.index(axis) for axis in self.axes_on(ParallelType.ONLINE)), None)

    def parallel_type(self, axis: IterDomain) -> ParallelType:
        return self.parallel.get(axis, ParallelType.SERIAL)

    def axes_on(self, kind: ParallelType) -> list[IterDomain]:
        """Returns the loop axes that have a parallel type."""
        return [axis for axis in self.loop if self.parallel.get(axis) is kind]

    def position(self, axis: int) -> int:
        """Checks a position in the loop domain. Negative numbers count from the end."""
        if not -len(self.loop) <= axis < len(self.loop):
            raise ScheduleError(f"axis {axis} is outside the loop domain {self.show(self.loop)}")
        return axis % len(self.loop)

    def show(self, axes: Sequence[IterDomain]) -> str:
        """Formats axes as messages show them: `[BIDx:i4, r8]`."""
        prefixes = (f"{self.parallel[a].value}:" if a in self.parallel else "" for a in axes)
        return "[" + ", ".join(f"{p}{a}" for p, a in zip(prefixes, axes, strict=True)) + "]"

    def with_loop(self, loop: Sequence[IterDomain]) -> TensorDomain:
        live = {*loop, *self.memory_order}
        parallel = {axis: kind for axis, kind in self.parallel.items() if axis in live}
        return replace(self, loop=tuple(loop), parallel=parallel)

    def by_element(self) -> TensorDomain:
        """Makes the axes of a tensor-core instruction ordinary loops, as its consumers need."""
        kinds = {a: kind for a, kind in self.parallel.items() if kind not in INSTRUCTION_TYPES}
        return replace(self, parallel=kinds)

    def with_allocation(
        self, allocation: Sequence[IterDomain], contiguity: Contiguity | None = None
    ) -> TensorDomain:
        flags = dense(allocation) if contiguity is None else contiguity
        return replace(self, allocation=tuple(allocation), contiguity=flags)

    def map_axes(self, rebuild: Callable[[IterDomain], IterDomain | None]) -> TensorDomain:
        """Moves the schedule to other axes. Those that `rebuild` maps to `None` vanish."""

        def mapped(axes: Sequence[IterDomain]) -> tuple[IterDomain, ...]:
            return tuple(new for axis in axes if (new := rebuild(axis)) is not None)

        flags = [
            dense([new], flag is not False)[0]
            for axis, flag in zip(self.memory_order, self.contiguity, strict=True)
            if (new := rebuild(axis)) is not None
        ]
        return replace(
            self,
            logical=tuple(axis for axis in mapped(self.logical) if isinstance(axis, Base)),
            loop=mapped(self.loop),
            contiguity=tuple(flags),
            allocation=None if self.allocation is None else mapped(self.allocation),
            parallel={new: t for a, t in self.parallel.items() if (new := rebuild(a)) is not None},
        )

    def split(self, axis: int, factor: IntLike, by_outer: bool = False) -> TensorDomain:
        position = self._transformable(axis, "split")
        if (constant := expr(factor).constant) is not None and constant < 1:
            raise ScheduleError(
                f"cannot split axis {position} by {factor}: factors must be positive"
            )
        return self._replaced(position, *split(self.loop[position], factor, by_outer))

    def merge(self, outer: int, inner: int) -> TensorDomain:
        first, second = self._transformable(outer, "merge"), self._transformable(inner, "merge")
        if first == second:
            raise ScheduleError(f"cannot merge axis {first} with itself")
        if self.loop[first].is_reduction != self.loop[second].is_reduction:
            raise ScheduleError(
                f"cannot merge axes {first} and {second} of {self.show(self.loop)}: "
                "a reduction axis merges only with another"
            )
        loop = list(self.loop)
        loop[min(first, second)] = Merge(loop[first], loop[second])
        del loop[max(first, second)]
        return self.with_loop(loop)

    def reorder(self, old_to_new: Mapping[int, int]) -> TensorDomain:
        """Axes that are not mentioned fill the free positions in order."""
        sources = {self.position(new): self.position(old) for old, new in old_to_new.items()}
        if len(set(sources.values())) != len(old_to_new):
            raise ScheduleError(f"the reordering {dict(old_to_new)} names an axis twice")
        rest = (old for old in range(len(self.loop)) if old not in sources.values())
        order = [sources[new] if new in sources else next(rest) for new in range(len(self.loop))]
        for new, old in enumerate(order):
            if new != old:
                self._outside_inlined(new, "reorder")
        return self.with_loop([self.loop[old] for old in order])

    def resize(self, axis: int, left: IntLike, right: IntLike) -> TensorDomain:
        position = self._transformable(axis, "resize")
        return self._replaced(position, resize(self.loop[position], left, right))

    def fold(self, axis: int) -> TensorDomain:
        return self._replaced(self.position(axis), Fold(self.loop[self.position(axis)]))

    def swizzle(self, row: int, column: int) -> TensorDomain:
        position, row_axis = self._column_and_row(column, row, "swizzle")
        return self._replaced(position, Swizzle(self.loop[position], row_axis))

    def skew(self, row: int, column: int, stride: IntLike, width: int) -> TensorDomain:
        position, row_axis = self._column_and_row(column, row, "skew")
        return self._replaced(position, Skew(self.loop[position], row_axis, expr(stride), width))

    def parallelize(self, axis: int, kind: ParallelType) -> TensorDomain:
        target = self.loop[self.position(axis)]
        parallel = {a: t for a, t in self.parallel.items() if a != target}
        if kind is not ParallelType.SERIAL:
            parallel[target] = kind
        return replace(self, parallel=parallel)

    def _replaced(self, position: int, *axes: IterDomain) -> TensorDomain:
        return self.with_loop((*self.loop[:position], *axes, *self.loop[position + 1 :]))

    def _column_and_row(self, column: int, row: int, verb: str) -> tuple[int, IterDomain]:
        position, row_position = self._transformable(column, verb), self.position(row)
        if position == row_position:
            raise ScheduleError(f"cannot {verb} axis {position} by itself")
        if self.loop[row_position].is_reduction and not self.loop[position].is_reduction:
            raise ScheduleError(
                f"cannot {verb} axis {position} by axis {row_position}, which alone is reduced"
            )
        return position, self.loop[row_position]

    def _transformable(self, axis: int, verb: str) -> int:
        position = self.position(axis)
        self._outside_inlined(position, verb)
        if self.loop[position] in self.parallel:
            raise ScheduleError(
                f"cannot {verb} axis {position} of {self.show(self.loop)}: "
                "it is already parallelized"
            )
        return position

    def _outside_inlined(self, position: int, verb: str) -> None:
        if position < self.inline:
            raise ScheduleError(
                f"cannot {verb} axis {position}: it lies within the inline position {self.inline}"
            )


def uncovered(axes: Sequence[IterDomain], logical: Sequence[Base]) -> list[IterDomain]:
    """Returns the axes that must join `axes` for them to cover `logical`."""
    ancestry = history(axes)
    halves = [part for axis in ancestry if isinstance(axis, Split) for part in axis.parts]
    covered = set(ancestry)
    return list(dict.fromkeys(axis for axis in (*logical, *halves) if axis not in covered))
