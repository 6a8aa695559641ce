"""Reads what torch's global settings, and a tensor's class, ask of a call."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, row_major_strides
from fuser_mlir.runtime.arrays.kinds import dtype_of_torch, is_torch

_UNKNOWN_SIZE = 2
"""This stands for a size that depends on data, while a graph is being traced."""


def check_is_plain(tensor: Any) -> None:
    """Refuses a tensor that means more than the elements in its memory."""
    torch, kind = sys.modules["torch"], type(tensor)
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise FuserError("a jit function cannot run under torch.func's transforms, such as grad")
    if torch._C._is_tracing():
        raise FuserError("torch.jit.trace would take a jit function's result for a constant")
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise FuserError(
            "it has a forward-mode tangent, which a jit function would drop: detach it"
        )
    if kind is torch.Tensor or kind is torch.nn.Parameter or _is_stand_in(tensor):
        return
    for hook in ("__torch_function__", "__torch_dispatch__", "__add__", "__mul__"):
        plain = [inspect.getattr_static(base, hook) for base in (torch.Tensor, torch.nn.Parameter)]
        if inspect.getattr_static(kind, hook) not in plain:
            raise FuserError(
                f"a {kind.__name__} computes in its own way, which a jit function would ignore: "
                "pass a plain tensor, such as x.as_subclass(torch.Tensor)"
            )


def _is_stand_in(tensor: Any) -> bool:
    subclasses = sys.modules["torch"]._subclasses
    return type(tensor) in (subclasses.FakeTensor, subclasses.functional_tensor.FunctionalTensor)


def is_watched(tensor: Any) -> bool:
    """Returns whether torch must see a call as one op, as it does while it traces a graph."""
    return _is_stand_in(tensor) or sys.modules["torch"]._C._len_torch_dispatch_stack() > 0


def example_size(size: Any) -> int:
    """Returns a size's value in the call that is being traced, and adds no guard for it."""
    hint = size if isinstance(size, int) else size.node.hint
    return _UNKNOWN_SIZE if hint is None else int(hint)


def describe_watched(tensor: Any) -> ArrayInfo:
    shape = tuple(map(example_size, tensor.shape))
    strides = row_major_strides(tuple(max(size, 1) for size in shape))
    device = None if tensor.device.type == "cpu" else tensor.device.index or 0
    return ArrayInfo(shape, strides, dtype_of_torch(tensor.dtype), 0, device)


def plain_number(value: Any) -> Any:
    """Returns the value of a symbolic number, for which torch then compiles."""
    torch = sys.modules["torch"]
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return kind(value) if kind else value


def variables_of(inputs: Sequence[Any]) -> list[int]:
    """Returns the positions of the inputs whose gradients torch expects to be recorded."""
    found = [position for position, x in enumerate(inputs) if is_torch(x) and x.requires_grad]
    return found if found and sys.modules["torch"].is_grad_enabled() else []


def default_float() -> DType:
    return dtype_of_torch(sys.modules["torch"].get_default_dtype())


def may_use_atomics() -> bool:
    return not sys.modules["torch"].are_deterministic_algorithms_enabled()


def autocast_type(device: str) -> DType | None:
    """Returns the type that matrix products take, if autocast is on for this type of device."""
    torch = sys.modules["torch"]
    is_enabled = torch.is_autocast_enabled(device)
    return dtype_of_torch(torch.get_autocast_dtype(device)) if is_enabled else None


def device_type(inputs: Sequence[Any]) -> str:
    return "cuda" if any(is_torch(x) and x.is_cuda for x in inputs) else "cpu"


def change_test(example: Sequence[Any], reads_default_float: bool) -> Callable[[], bool] | None:
    """Returns a quick test of whether the settings ask something else of such inputs than now.

    Inputs match only if the same ones require a gradient, and if the dispatch keys agree. Those
    tell whether autocast or `torch.jit.trace` is on. Without torch tensors the test is `None`.
    """
    if not (tensors := list(filter(is_torch, example))):
        return None
    torch = sys.modules["torch"]
    forward_mode = torch.autograd.forward_ad
    settings: list[Callable[[], object]] = [torch.get_default_dtype] if reads_default_float else []
    if any(tensor.requires_grad for tensor in tensors):
        settings.append(torch.is_grad_enabled)
    if variables_of(example):
        settings.append(torch.are_deterministic_algorithms_enabled)
    if autocast_type(device := device_type(tensors)):
        settings.append(partial(torch.get_autocast_dtype, device))
    expected = [(read, read()) for read in settings]
    dispatch_modes = torch._C._len_torch_dispatch_stack

    def has_changed() -> bool:
        for read, value in expected:
            if read() is not value:
                return True
        return forward_mode._current_level >= 0 or dispatch_modes() > 0

    return has_changed
