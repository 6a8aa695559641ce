"""Supplies the methods of `TensorView` that change its schedule."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, Self, TypeVar, cast

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import definition, domain_of, set_domain
from fuser_mlir.dialects.locations import schedule_error, set_location
from fuser_mlir.domain.axes.tensor_domain import dense
from fuser_mlir.frontend import enums
from fuser_mlir.frontend.enums import CacheOp, LoadStoreOpType, MemoryType, ParallelType
from fuser_mlir.frontend.recording import is_torch_call, reports_errors, user_location
from fuser_mlir.frontend.recording.state import CURRENT_CALL
from fuser_mlir.frontend.values.emission import size_of
from fuser_mlir.frontend.values.handles import Expr
from fuser_mlir.frontend.values.iter_domain import HasDomains, IterDomain
from fuser_mlir.frontend.values.meshes import DeviceMesh
from fuser_mlir.frontend.values.operator_methods import apply_operator
from fuser_mlir.frontend.values.val import Size
from fuser_mlir.rewrites import schedule

Method = TypeVar("Method", bound=Callable[..., Any])


def _or_torchs_method(primitive: Method) -> Method:
    """While `jit` traces torch's tensors, the user's call means torch's method of the same name."""

    @wraps(primitive)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_torch_call() and not CURRENT_CALL.get():
            return apply_operator("attribute", self, primitive.__name__)(*args, **kwargs)
        return primitive(self, *args, **kwargs)

    return cast(Method, method)


class Schedulable(HasDomains):
    """Axis numbers refer to the loop domain or, with `allocation=True`, the allocation domain."""

    @_or_torchs_method
    @reports_errors
    def split(
        self, axis: int, factor: Size, inner_split: bool = True, *, allocation: bool = False
    ) -> Self:
        """Splits an axis in two.

        `factor` is the inner extent, or else the outer one. It need not divide.
        """
        position, extent = operator.index(axis), size_of(factor)
        schedule.split(
            self._editable(), position, extent, outer=not inner_split, allocation=allocation
        )
        return self

    @reports_errors
    def inner_split(self, axis: int, factor: Size) -> Self:
        """Splits a loop axis so that the inner part has `factor` elements."""
        return self.split(axis, factor)

    @reports_errors
    def outer_split(self, axis: int, factor: Size) -> Self:
        """Splits a loop axis so that the outer part has `factor` elements."""
        return self.split(axis, factor, inner_split=False)

    @reports_errors
    def merge(self, axis_o: int, axis_i: int | None = None, *, allocation: bool = False) -> Self:
        """Merges two axes. By default `axis_i` is the axis after `axis_o`."""
        outer = operator.index(axis_o)
        if axis_i is None and outer == -1:
            raise schedule_error(self._value, "no axis comes after the last")
        inner = outer + 1 if axis_i is None else operator.index(axis_i)
        schedule.merge(self._editable(), outer, inner, allocation=allocation)
        return self

    @reports_errors
    def reorder(
        self, old2new: Mapping[int, int] | Sequence[int], *, allocation: bool = False
    ) -> Self:
        """Axes that are not named keep their order."""
        pairs = old2new.items() if isinstance(old2new, Mapping) else enumerate(old2new)
        moves = {operator.index(old): operator.index(new) for old, new in pairs}
        schedule.reorder(self._editable(), moves, allocation=allocation)
        return self

    @reports_errors
    def fold(self, axis: int, *, allocation: bool = False) -> Self:
        """Walks an axis from both ends in turn, which pairs the long tiles with the short ones."""
        schedule.fold(self._editable(), operator.index(axis), allocation=allocation)
        return self

    @reports_errors
    def swizzle(self, x: int, y: int, *, allocation: bool = False) -> Self:
        """Permutes axis `y` by xor with the index of axis `x`."""
        row, column = operator.index(x), operator.index(y)
        schedule.swizzle(self._editable(), row, column, allocation=allocation)
        return self

    @reports_errors
    def swizzle1d(self, x: int, parallel_type: ParallelType) -> Self:
        """Raises `ScheduleError`: rotating an axis by the device index is not supported."""
        raise schedule_error(self._value, "rotating an axis by the device index is not supported")

    @reports_errors
    def rfactor(self, axes: Sequence[int]) -> Self:
        """Returns a new producer that reduces the loop `axes`. This tensor reduces the rest.

        Both keep the memory order, the parallel types and the mesh. In the allocation domain, a
        merge takes its outer input's place. Either can be rfactored again, also if it reduces a
        tuple, as `welford` does.
        """
        tensor = self._editable()
        op = definition(tensor)
        old: list[SSAValue] = list(op.results) if op else []
        partial = schedule.rfactor(tensor, list(map(operator.index, axes)))
        self._handles.move(old, next(iter(partial.result.uses)).operation.results)
        return self._like(partial.results[old.index(tensor)])

    @reports_errors
    def cache_after(
        self,
        op_type: LoadStoreOpType = LoadStoreOpType.set,
        cache_op: CacheOp = CacheOp.unspecified,
        propagate_allocation_domain: bool = True,
        cached_uses: Sequence[Expr] = (),
    ) -> Self:
        """Returns a copy that the `cached_uses`, by default all, read instead of this tensor."""
        enums.check_cache_op(cache_op)
        kind = enums.copy_kind(op_type)
        users = [use.output(0)._value.owner for use in cached_uses]
        cache = schedule.cache_after(self._editable(), users)
        if op := definition(cache):
            set_location(op, user_location())
        if not propagate_allocation_domain:
            domain = domain_of(cache)
            set_domain(cache, replace(domain, allocation=None, contiguity=dense(domain.logical)))
        view = self._like(cache)
        self._handles.copies += [(view, kind)] if kind else []
        return view

    @reports_errors
    def cache_before(self, op_type: LoadStoreOpType = LoadStoreOpType.set) -> Self:
        """Returns a new tensor that takes over the computation. This one becomes its copy."""
        kind = enums.copy_kind(op_type)
        tensor = self._editable()
        cache, copy = schedule.cache_before(tensor)
        if cache is tensor:
            caches = list(cache.owner.results)  # pyright: ignore[reportAttributeAccessIssue]
            copies = [next(iter(cached.uses)).operation.results[0] for cached in caches]
            for cached, copy in zip(caches, copies, strict=True):
                copy.name_hint, cached.name_hint = cached.name_hint, f"{cached.name_hint}_cache"
            self._handles.move(caches, copies)
        else:
            self._handles.move([tensor], [copy])
        self._handles.copies += [(self, kind)] if kind else []
        return self._like(cache)

    @reports_errors
    def cache_fork(self) -> Self:
        """Makes a copy the output in place of this tensor, which its consumers keep reading."""
        return self._like(schedule.cache_fork(self._editable()))

    @reports_errors
    def circular_buffer(self, depth: int) -> None:
        """Prefetches `depth - 1` iterations ahead in this cache's innermost inlined serial loop.

        It works for registers, shared memory and bulk loads. A producer that is inlined into the
        same loop runs ahead too, so it must be in registers and have no other consumer. On the
        source of a bulk store, it keeps `depth - 1` stores in flight.
        """
        schedule.circular_buffer(self._editable(), operator.index(depth))

    @reports_errors
    def use_instruction(self, instruction: ParallelType) -> Self:
        """Gives a product's last three axes, its rows, columns and terms, to the tensor cores.

        `cache_before` gives a product's sums, before any bias and rounding, as a tensor whose last
        loop is the one that is summed. The instruction takes 32 bytes of terms, and:

        - `ParallelType.mma`, on sm_80 and later, takes 16 rows for each warp and 8 columns. The
          operands may come from anywhere, through any math.
        - `ParallelType.wgmma`, on sm_90, takes 64 rows for each 4 warps, and up to 256 columns in
          multiples of 8. The columns' operand must be in shared memory. Its allocation domain must
          consist of blocks of 8 lines, each of 16 bytes or swizzled as for `ParallelType.tma`. A
          line holds neighbouring terms or, for 16-bit types, neighbouring rows. The rows' operand
          may lie so too, or come from anywhere.

        The axes are split as the hardware holds the sums, into `[TIDz: warps, TIDy: 8 rows, TIDx:
        4, columns / 8, 2 rows, 2 columns, terms]`. The last four get the instruction's parallel
        type, and you may also split and bind them yourself. Consumers take the same loops with
        `transform_like` and `parallelize_like`. Either operand may have the rows.

        A cache that an instruction reads holds zeros beyond the tensor's edges, so no split need
        divide. The operands' registers are loaded once for all the `unroll` loops just outside the
        instruction. Operands in f32 are rounded to TF32 on their way to the instruction, which
        would truncate them. That excludes a `wgmma`'s tile that `cp.async` fills, or that other ops
        read too.
        """
        schedule.use_instruction(self._editable(), enums.parallel_type(instruction))
        return self

    @reports_errors
    def inline_at(self, pos: int, best_effort: bool = False) -> None:
        """Shares the first `pos` loops with the consumers."""
        schedule.inline({self._editable(): operator.index(pos)}, best_effort)

    @reports_errors
    def set_memory_type(self, memory_type: MemoryType) -> None:
        """Puts the tensor in registers, shared memory or global memory."""
        schedule.set_memory(self._editable(), enums.memory_type(memory_type))

    @reports_errors
    def set_loop_domain(self, leading: Sequence[IterDomain]) -> Self:
        """Starts the loops afresh with these of the tensor's axes. What they leave out follows."""
        tensor = self._editable()
        if not all(isinstance(axis, IterDomain) for axis in leading):
            raise TypeError("a loop domain is a list of IterDomains")
        schedule.set_loop(tensor, [axis._of(tensor) for axis in leading])
        return self

    @reports_errors
    def set_allocation_domain(
        self, new_allocation_domain: Sequence[IterDomain], new_contiguity: bool
    ) -> None:
        """Sets the order of the axes in memory, outermost first."""
        tensor = self._editable()
        if not all(isinstance(axis, IterDomain) for axis in new_allocation_domain):
            raise TypeError("an allocation domain is a list of IterDomains")
        if not isinstance(new_contiguity, bool):
            raise TypeError("new_contiguity is one bool for all axes")
        order = [axis._of(tensor) for axis in new_allocation_domain]
        schedule.set_allocation(tensor, order, new_contiguity)

    @reports_errors
    def set_device_mesh(self, mesh: DeviceMesh) -> None:
        """Sets the devices that hold the tensor.

        Each has all of it, unless an axis is on a mesh axis.
        """
        if not isinstance(mesh, DeviceMesh):
            raise TypeError(f"expected a DeviceMesh, not {mesh!r}")
        set_domain(self._editable(), replace(domain_of(self._value), mesh=mesh._mesh))

    def _like(self, value: SSAValue) -> Self:
        return type(self)(value, self._data_type)  # pyright: ignore
