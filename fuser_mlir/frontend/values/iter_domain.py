"""Axes and their transforms, as a script sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_graphs import TensorAxis, shown_root
from fuser_mlir.dialects.fuser import domain_of
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes import iter_domain as axes
from fuser_mlir.frontend import enums
from fuser_mlir.frontend.recording.state import reports_errors
from fuser_mlir.frontend.values.handles import Expr
from fuser_mlir.rewrites import schedule

if TYPE_CHECKING:
    from fuser_mlir.frontend.values.schedulable import Schedulable
    from fuser_mlir.frontend.values.val import Val


class Split(Expr):
    def outer(self) -> IterDomain:
        return self.output(0)

    def inner(self) -> IterDomain:
        return self.output(1)


class Merge(Expr):
    def outer(self) -> IterDomain:
        return self.input(0)

    def inner(self) -> IterDomain:
        return self.input(1)


class IterDomain:
    """One axis of one tensor. With `in_root`, it lies between the root and the logical domain."""

    def __init__(self, tensor: Schedulable, axis: axes.IterDomain, in_root: bool) -> None:
        self._tensor, self._axis, self._in_root = tensor, axis, in_root

    def extent(self) -> Val:
        from fuser_mlir.frontend.values.val import size_value  # which is built on this module

        return size_value(self._axis.extent)

    def is_reduction(self) -> bool:
        return self._axis.is_reduction

    def is_broadcast(self) -> bool:
        return self._axis.is_broadcast

    def get_parallel_type(self) -> enums.ParallelType:
        return enums.ParallelType(domain_of(self._tensor._value).parallel_type(self._axis).value)

    @reports_errors
    def parallelize(self, parallel_type: enums.ParallelType) -> None:
        tensor = self._tensor._editable()
        loop = domain_of(tensor).loop
        if self._in_root or self._axis not in loop:
            raise schedule_error(tensor, f"axis {self._axis} is not in the loop domain")
        schedule.parallelize(tensor, loop.index(self._axis), enums.parallel_type(parallel_type))

    def definition(self) -> Expr | None:
        """The transform that made this axis, if any did."""
        axis, in_root = self._axis, self._in_root
        if isinstance(axis, axes.Base) and not in_root:
            root = shown_root(self._tensor._value)
            axis, in_root = root and root.logical[axis.position], True
        if axis is None or not axis.inputs:
            return None
        made = axis.parts if isinstance(axis, axes.Split) else (axis,)
        kind = {axes.Split: Split, axes.Merge: Merge}.get(type(axis), Expr)
        return kind(self._tensor._axes(axis.inputs, in_root), self._tensor._axes(made, in_root))

    def uses(self) -> list[Expr]:
        """The transforms that take this axis, on the way to any of its tensor's domains."""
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
    """A tensor's domains, which print as `logical [...] loop [...] allocation [...]`."""

    def __init__(self, tensor: Schedulable) -> None:
        self._tensor = tensor

    def __repr__(self) -> str:
        domain = domain_of(self._tensor._value)
        named = {"logical": domain.logical, "loop": domain.loop, "allocation": domain.allocation}
        return " ".join(f"{n} {domain.show(axes)}" for n, axes in named.items() if axes is not None)
