"""Gives an op's operands the types that they would have in the caller's array library."""

from collections.abc import Callable
from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import (
    DataType,
    as_data_type,
    category,
    is_library_type,
)
from fuser_mlir.frontend.recording import BuilderCall
from fuser_mlir.frontend.tracing.trees import flatten, rebuild
from fuser_mlir.frontend.values import TensorView

Op = Callable[..., Any]

NEED_ONE_TYPE = frozenset({"cat", "linear", "matmul", "scatter", "scatter_reduce", "sdpfa_fwd"})
"""These ops do not promote their operands."""
PRODUCTS = frozenset({"einsum", "linear", "matmul", "sdpfa_fwd"})
HALVES = (DataType.Half, DataType.BFloat16)


def with_operands(op: Op, convert: Callable[[list[Any]], list[Any]]) -> Op:
    """Wraps an op, so that its arguments and the items of their lists are converted first."""

    def adapted(*args: Any, **kwargs: Any) -> Any:
        leaves: list[Any] = []
        tree = flatten((args, kwargs), leaves)
        args, kwargs = rebuild(tree, iter(convert(leaves)))
        return op(*args, **kwargs)

    return adapted


def with_library_types(op: Op) -> Op:
    """Lets `torch.float16` and `np.float16` stand for `DataType.Half`."""

    def own(x: Any) -> Any:
        return as_data_type(x) if is_library_type(x) else x

    return lambda *args, **kwargs: op(*map(own, args), **{k: own(x) for k, x in kwargs.items()})


def note_widened(call: BuilderCall) -> None:
    """Marks the results that are Float only because arithmetic on 16-bit floats gives that."""
    if any(isinstance(x, DataType) or is_library_type(x) for x in call.arguments):
        return
    types = set(map(_library_type, _float_tensors(call.arguments)))
    if len(types) == 1 and (narrow := types.pop()) in HALVES:
        for result in _float_tensors(call.results):
            if result.dtype is DataType.Float:
                result._widened_from = narrow


def with_widened_rounded(name: str, op: Op) -> Op:
    """A library would have kept 16 bits. So in `(q * scale) @ k`, the first operand is rounded."""
    return with_operands(op, _rounded) if name in NEED_ONE_TYPE | PRODUCTS else op


def _library_type(x: TensorView) -> DataType:
    return x._widened_from or x.dtype


def _rounded(leaves: list[Any]) -> list[Any]:
    tensors = _float_tensors(leaves)
    types = set(map(_library_type, tensors))
    if len(types) != 1 or len({x.dtype for x in tensors}) == 1:
        return leaves
    (dtype,), rounded = types, set(map(id, tensors))
    return [ops.cast(x, dtype) if id(x) in rounded else x for x in leaves]


def _float_tensors(values: list[Any]) -> list[TensorView]:
    """Returns those that decide a result's type, as tensors of rank 0 and weak ones do not."""
    tensors = (x for x in values if isinstance(x, TensorView) and x.ndim and not x._is_weak)
    return [x for x in tensors if category(x.dtype) is Category.FLOAT]
