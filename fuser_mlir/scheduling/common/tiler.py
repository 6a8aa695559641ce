"""Calls the schedule primitives on axes that have names instead of positions."""

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import domain_of
from fuser_mlir.domain.axes.iter_domain import IterDomain
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.expr import IntLike
from fuser_mlir.rewrites import schedule


class Tiler:
    """Restarts a tensor's loop domain with the named axes that it has. Broadcasts trail them."""

    def __init__(self, tensor: SSAValue, **axes: IterDomain | None) -> None:
        self.tensor = tensor
        present = {name: axis for name, axis in axes.items() if axis is not None}
        self.names = list(present)
        schedule.set_loop(tensor, list(present.values()))

    def split(self, name: str, **factors: int) -> None:
        """Splits off inner axes, innermost first. What remains keeps the name.

        A factor of 1 makes no axis.
        """
        for inner, factor in factors.items():
            if name in self.names and factor != 1:
                position = self.names.index(name)
                schedule.split(self.tensor, position, factor)
                self.names.insert(position + 1, inner)

    def skew(self, name: str, row: str, stride: IntLike, width: int) -> None:
        if name in self.names and row in self.names:
            schedule.skew(self.tensor, self.names.index(row), self.names.index(name), stride, width)

    def merge(self, outer: str, inner: str) -> str:
        """The result keeps the outer name, which is returned."""
        first, second = self.names.index(outer), self.names.index(inner)
        schedule.merge(self.tensor, first, second)
        self.names[min(first, second)] = outer
        del self.names[max(first, second)]
        return outer

    def rename(self, old: str, new: str) -> None:
        self.names = [new if name == old else name for name in self.names]

    def arrange(self, order: Mapping[str, ParallelType]) -> None:
        """Puts the axes in the order of the mapping and gives them its parallel types."""
        arranged = [name for name in order if name in self.names]
        if arranged != self.names:
            moves = {self.names.index(name): new for new, name in enumerate(arranged)}
            schedule.reorder(self.tensor, moves)
            self.names = arranged
        for position, name in enumerate(arranged):
            if order[name] is not ParallelType.SERIAL:
                schedule.parallelize(self.tensor, position, order[name])

    def move_unnamed_first(self) -> None:
        """This is the last step, since the names then no longer give the positions."""
        others = range(len(self.names), len(domain_of(self.tensor).loop))
        schedule.reorder(self.tensor, {old: new for new, old in enumerate(others)})

    def move_unnamed_before(self, name: str) -> None:
        """The names from this one on then no longer give the positions."""
        others, first = (
            range(len(self.names), len(domain_of(self.tensor).loop)),
            self.names.index(name),
        )
        schedule.reorder(self.tensor, {old: first + n for n, old in enumerate(others)})

    def allocate_in_shared_memory(self) -> None:
        """Replays the loop transforms so far onto the allocation domain."""
        schedule.set_memory(self.tensor, MemoryType.SHARED)
        schedule.set_allocation(self.tensor, domain_of(self.tensor).loop)

    def positions(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names if name in self.names]

    def extent(self, name: str) -> int:
        """The axis must have a constant extent."""
        return domain_of(self.tensor).loop[self.names.index(name)].extent.offset

    def after(self, name: str) -> int:
        return self.names.index(name) + 1

    def after_all(self, names: Sequence[str]) -> int:
        """Returns the position behind the last of those named axes that the tensor has."""
        return max(self.positions(names), default=-1) + 1
