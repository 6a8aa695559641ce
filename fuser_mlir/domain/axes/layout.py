"""Computes how tensors lie in global memory: their strides, and the order of their axes."""

from collections.abc import Callable, Sequence

from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain, bases
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, total
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.errors import ScheduleError


def strides(
    domain: TensorDomain, free_stride: Callable[[int, Expr], Expr] | None = None
) -> tuple[Expr, ...]:
    """Returns each visible axis's stride, in elements.

    An expanded broadcast has stride 0.

    For an axis flagged `f`, `free_stride(position, dense stride)` decides; by default it is dense.
    """
    visible = domain.visible
    found: dict[IterDomain, Expr] = {}
    stride = ONE
    for axis, flag in reversed(list(zip(domain.memory_order, domain.contiguity, strict=True))):
        if flag is False and free_stride and isinstance(axis, Base):
            stride = free_stride(visible.index(axis), stride)
        found[axis] = ZERO if isinstance(axis, Base) and axis.expanded is not None else stride
        if flag is not None:
            stride *= axis.extent
    if all(isinstance(axis, Base) for axis in found):
        return tuple(found.get(axis, ZERO) for axis in visible)
    return _undo_transforms(domain, visible, found)


def span(shape: Sequence[Expr], steps: Sequence[Expr]) -> Expr:
    """Counts the elements from the first to the last of a non-empty tensor, inclusive."""
    return total((size - 1) * step for size, step in zip(shape, steps, strict=True)) + 1


def axis_order(domain: TensorDomain) -> list[int]:
    """Returns the positions of the visible axes, from the outermost in memory to the innermost."""
    visible = domain.visible
    return [visible.index(axis) for axis in bases(domain.memory_order) if axis in visible]


def is_dense_in(domain: TensorDomain, order: Sequence[int]) -> bool:
    """Returns whether a tensor is one dense buffer with its visible axes in this order."""
    if False in domain.contiguity or not all(isinstance(a, Base) for a in domain.memory_order):
        return False
    extents = [axis.extent for axis in domain.visible]
    actual, needed = (
        [position for position in positions if extents[position] != 1]
        for positions in (axis_order(domain), order)
    )
    return actual == needed


def _undo_transforms(
    domain: TensorDomain, visible: Sequence[Base], found: dict[IterDomain, Expr]
) -> tuple[Expr, ...]:
    facts = Facts()
    names = [f"axis.{axis.position}" for axis in visible]
    index: dict[IterDomain, Expr] = {
        axis: facts.declare_index(name, axis.extent)
        for axis, name in zip(visible, names, strict=True)
    }
    forward = Indexer(facts).forward
    stored = {axis: stride for axis, stride in found.items() if not axis.is_reduction}
    offset = facts.simplify(total(forward(axis, index) * step for axis, step in stored.items()))
    origin = dict.fromkeys(names, 0)
    steps = tuple(offset.substitute({**origin, name: 1}) for name in names)
    if offset != total(index[axis] * step for axis, step in zip(visible, steps, strict=True)):
        raise ScheduleError(
            f"no strides describe the allocation domain {domain.show(domain.memory_order)}, "
            "which a tensor in global memory needs"
        )
    return steps
