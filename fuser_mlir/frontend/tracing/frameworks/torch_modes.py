"""Applies `torch.no_grad` and `torch.autocast` to the ops of a function that is being traced.

The function may enter and leave these modes itself, so they are read at each op.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from xdsl.ir import BlockArgument

from fuser_mlir.dialects.fuser import StopGradientOp
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError, Location
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category
from fuser_mlir.frontend.recording import BuilderCall, user_location
from fuser_mlir.frontend.tracing.frameworks.torch_context import autocast_type
from fuser_mlir.frontend.tracing.operand_types import HALVES, PRODUCTS, Op, with_operands
from fuser_mlir.frontend.tracing.trees import flatten, rebuild
from fuser_mlir.frontend.values import TensorView, ir_value


class GradMode:
    """Makes constants of what is computed under `torch.no_grad`, if the trace is differentiated."""

    def __init__(self, is_differentiated: bool) -> None:
        self._is_differentiated = is_differentiated
        self._modes: set[bool] = set()
        """For each op on floats so far, this has whether it stopped gradients."""

    @property
    def is_constant(self) -> bool:
        return self._modes == {True}

    @contextmanager
    def differentiating(self) -> Iterator[None]:
        """Surrounds the function that `grad` calls, to which an outer `no_grad` does not apply."""
        torch, before = sys.modules.get("torch"), self._is_differentiated
        self._is_differentiated = torch is not None
        try:
            with torch.enable_grad() if torch else nullcontext():
                yield
        finally:
            self._is_differentiated = before

    def adapted(self, op: Op) -> Op:
        if not self._stops_gradients():
            return op

        def constant(*args: Any, **kwargs: Any) -> Any:
            results: list[Any] = []
            tree = flatten(op(*args, **kwargs), results)
            return rebuild(tree, (ops.stop_gradient(y) if _is_float(y) else y for y in results))

        return constant

    def note(self, call: BuilderCall) -> None:
        if any(map(_is_float, call.results)):
            self._modes.add(self._stops_gradients())

    def check_write(self, target: TensorView) -> None:
        """torch would change the elements and keep their gradient, which no op can express."""
        value = ir_value(target)
        is_computed = not isinstance(value, BlockArgument)
        if self._stops_gradients() and _is_float(target) and is_computed:
            if not isinstance(value.owner, StopGradientOp):
                raise FuserError(
                    "under torch.no_grad, a tensor that was computed outside it cannot be changed "
                    "in place: write `x + (new - x).detach()` to keep its gradient",
                    user_location(),
                )

    def check_autograd_function(self, location: Location) -> None:
        """torch calls only `forward` on traced tensors, so `backward` would be ignored."""
        if self._is_differentiated and not self._stops_gradients():
            raise FuserError(
                "the backward method of a torch.autograd.Function cannot be traced: use "
                "fuser_mlir.custom_gradient",
                location,
            )

    def _stops_gradients(self) -> bool:
        return self._is_differentiated and not sys.modules["torch"].is_grad_enabled()


def with_autocast(name: str, op: Op, device_type: str) -> Op:
    """Under `torch.autocast` a product takes 16-bit operands."""
    if name not in PRODUCTS or (dtype := autocast_type(device_type)) is None:
        return op

    def narrowed(x: Any) -> Any:
        is_float = isinstance(x, TensorView) and x.ndim and x.dtype in (*HALVES, DataType.Float)
        return ops.cast(x, DATA_TYPE_OF[dtype]) if is_float else x

    return with_operands(op, lambda leaves: list(map(narrowed, leaves)))


def _is_float(value: object) -> bool:
    return isinstance(value, TensorView) and category(value.dtype) >= Category.FLOAT
