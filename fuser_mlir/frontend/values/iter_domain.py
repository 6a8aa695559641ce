"""Shows a script the axes of its tensors, and their transforms."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import cached_property

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.axis_graph import TensorAxis, shown_root
from fuser_mlir.dialects.fuser import domain_of
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.domain.axes import iter_domain as axes
from fuser_mlir.frontend import enums
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values.handles import Expr, Handle
from fuser_mlir.frontend.values.val import Val, size_value
from fuser_mlir.rewrites import schedule


class Split(Expr):
    """Describes a split of one axis into two."""

    def outer(self) -> IterDomain:
        """Returns the new axis that varies slowest."""
        return self.output(0)

    def inner(self) -> IterDomain:
        """Returns the new axis that varies fastest."""
        return self.output(1)


class Merge(Expr):
    """Describes a merge of two axes into one."""

    def outer(self) -> IterDomain:
        """Returns the merged axis that varies slowest."""
        return self.input(0)

    def inner(self) -> IterDomain:
        """Returns the merged axis that varies fastest."""
        return self.input(1)


class IterDomain:
    """Refers to one axis of one tensor.

    With `in_root`, it lies between the root and the logical domain.
    """

    def __init__(self, tensor: HasDomains, axis: axes.IterDomain, in_root: bool) -> None:
        self._tensor, self._axis, self._in_root = tensor, axis, in_root

    def extent(self) -> Val:
        """Returns the axis's length, as a scalar."""
        return size_value(self._axis.extent)

    def is_reduction(self) -> bool:
        """Tells whether the op that makes the tensor reduces this axis."""
        return self._axis.is_reduction

    def is_broadcast(self) -> bool:
        """Tells whether the axis takes no storage, and stretches to fit other operands."""
        return self._axis.is_broadcast

    def get_parallel_type(self) -> enums.ParallelType:
        """Returns what runs this axis's loop, which by default is `serial`."""
        return enums.ParallelType(domain_of(self._tensor._value).parallel_type(self._axis).value)

    @reports_errors
    def parallelize(self, parallel_type: enums.ParallelType) -> None:
        """Binds this loop axis to blocks, threads, a vector or another parallel type."""
        tensor = self._tensor._editable()
        loop = domain_of(tensor).loop
        if self._in_root or self._axis not in loop:
            raise schedule_error(tensor, f"axis {self._axis} is not in the loop domain")
        schedule.parallelize(tensor, loop.index(self._axis), enums.parallel_type(parallel_type))

    def definition(self) -> Expr | None:
        """Returns the transform that made this axis, if any did."""
        axis, in_root = self._axis, self._in_root
        if isinstance(axis, axes.Base) and not in_root:
            root = shown_root(self._tensor._value)
            axis, in_root = root and root.logical[axis.position], True
        if axis is None or not axis.inputs:
            return None
        outputs = axis.parts if isinstance(axis, axes.Split) else (axis,)
        kind = {axes.Split: Split, axes.Merge: Merge}.get(type(axis), Expr)
        return kind(self._tensor._axes(axis.inputs, in_root), self._tensor._axes(outputs, in_root))

    def uses(self) -> list[Expr]:
        """Returns the transforms that take this axis, on the way to any of its tensor's domains."""
        tensor, found = self._tensor, dict[Expr, None]()
        domains = tensor.get_logical_domain, tensor.get_loop_domain, tensor.get_allocation_domain
        pending = [axis for domain in domains for axis in domain()]
        while pending:
            if (transform := pending.pop(0).definition()) and transform not in found:
                found[transform] = None
                pending += transform._inputs
        return [transform for transform in found if self in transform._inputs]

    def _node(self) -> TensorAxis:
        return TensorAxis(self._tensor._value, self._axis, 0 if self._in_root else None)

    def _of(self, tensor: SSAValue) -> axes.IterDomain:
        if self._tensor._value is not tensor or self._in_root:
            raise schedule_error(tensor, f"axis {self._axis} does not derive from its logical axes")
        return self._axis

    def __repr__(self) -> str:
        return domain_of(self._tensor._value).show([self._axis])[1:-1]


class TensorDomain:
    """Prints a tensor's domains as `logical [...] loop [...] allocation [...]`."""

    def __init__(self, tensor: HasDomains) -> None:
        self._tensor = tensor

    def __repr__(self) -> str:
        domain = domain_of(self._tensor._value)
        named = {"logical": domain.logical, "loop": domain.loop, "allocation": domain.allocation}
        return " ".join(f"{n} {domain.show(axes)}" for n, axes in named.items() if axes is not None)


class HasDomains(Handle):
    """Supplies the methods of `TensorView` that read its domains."""

    @reports_errors
    def axis(self, index: int) -> IterDomain:
        """Returns the loop axis at this position."""
        with blame(self._value):
            return self.get_loop_domain()[domain_of(self._value).position(operator.index(index))]

    def domain(self) -> TensorDomain:
        """Returns the tensor's domains, as an object to print."""
        return TensorDomain(self)

    def get_loop_domain(self) -> list[IterDomain]:
        """Returns the axes of the tensor's loops, outermost first."""
        return self._axes(domain_of(self._value).loop)

    def get_logical_domain(self) -> list[IterDomain]:
        """Returns the axes of the tensor's shape, and its reduction axes."""
        return self._axes(domain_of(self._value).logical)

    def get_allocation_domain(self) -> list[IterDomain]:
        """Returns the axes in their order in memory, outermost first."""
        return self._axes(domain_of(self._value).memory_order)

    def get_root_domain(self) -> list[IterDomain]:
        """Returns the axes that line up with the producer's.

        Without a root, they are the logical ones.
        """
        root = shown_root(self._value)
        return self._axes(root.axes, in_root=True) if root else self.get_logical_domain()

    def get_inline_position(self) -> int:
        """Returns how many loops the tensor shares with its consumers."""
        return domain_of(self._value).inline

    def has_root(self) -> bool:
        """Tells whether the tensor has root axes that differ from its logical ones."""
        return shown_root(self._value) is not None

    def _editable(self) -> SSAValue:
        """Returns the value for a primitive to change.

        Only an open definition may change, because what it has compiled is dropped on entry.
        """
        current().check_ownership(self._value)
        return self._value

    @cached_property
    def _known_axes(self) -> dict[tuple[axes.IterDomain, bool], IterDomain]:
        return {}

    def _axes(self, terms: Iterable[axes.IterDomain], in_root: bool = False) -> list[IterDomain]:
        """Returns the unique handle on each axis. The root transforms end in the logical axes."""
        root = shown_root(self._value) if in_root else None
        ends = dict(zip(root.logical, domain_of(self._value).logical, strict=True)) if root else {}
        keys = [(ends[axis], False) if axis in ends else (axis, in_root) for axis in terms]
        return [self._known_axes.setdefault(key, IterDomain(self, *key)) for key in keys]
