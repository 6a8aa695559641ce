"""Lists torch's functions and methods where they differ from the standard's.

A function and the method of the same name are the same. Keywords are renamed in `calling`.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays import numpy_names
from fuser_mlir.frontend.arrays.namespace import DEVICE
from fuser_mlir.frontend.arrays.numpy_names import packed
from fuser_mlir.frontend.arrays.standard import FUNCTIONS as STANDARD
from fuser_mlir.frontend.arrays.standard import creation, manipulation, statistics
from fuser_mlir.frontend.arrays.standard.data_types import astype
from fuser_mlir.frontend.arrays.standard.table import (
    Axes,
    Function,
    axes_in,
    needs_the_data,
    typed,
    viewed,
)
from fuser_mlir.frontend.arrays.torch_layers import LAYERS
from fuser_mlir.frontend.arrays.torch_losses import LOSSES
from fuser_mlir.frontend.data_type import DataType, category, is_library_type
from fuser_mlir.frontend.operators.assignments import assigned
from fuser_mlir.frontend.recording import current, is_torch_call
from fuser_mlir.frontend.values import Operand, Size, TensorView, axis_of

_OPS = """eq ne lt le gt ge neg rsqrt sigmoid erf erfc erfinv exp2 lgamma frac fmod gcd lerp sign
bitwise_not reciprocal gelu isposinf isneginf relu silu"""
_SYNONYMS = {"mul": "multiply", "true_divide": "divide", "clamp": "clip", "cat": "concat"}
_SYNONYMS |= {"unsqueeze": "expand_dims", "unbind": "unstack", "movedim": "moveaxis"}
_SYNONYMS |= {"mm": "matmul", "bmm": "matmul", "mv": "matmul", "dot": "matmul"}
_SYNONYMS |= {"repeat_interleave": "repeat", "take_along_dim": "take_along_axis"}
_SYNONYMS |= {"cumsum": "cumulative_sum", "cumprod": "cumulative_prod"}
_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_CASTS |= {"long": "int64", "int": "int32", "bool": "bool"}
_TESTS = (statistics.all_, statistics.any_)
"""Unlike torch's other reductions, these take an empty list for no axis."""


class Ranked(NamedTuple):
    values: TensorView
    indices: TensorView


def _reduced_axes(x: TensorView, axis: Axes) -> Axes:
    """In torch, an empty list names all axes, and a tensor of rank 0 has an axis."""
    return None if axis in ((), []) or (not x.ndim and axis in (0, -1)) else axis


def _reduction(function: Function) -> Function:
    """In torch, `keepdim` is the argument after the axes."""

    def reduce(
        x: TensorView, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None
    ) -> Any:
        axes = axis if axis in ((), []) and function in _TESTS else _reduced_axes(x, axis)
        return typed(function(typed(x, dtype), axes, keepdims=keepdims), dtype)

    return reduce


def _spread(function: Function) -> Function:
    def reduce(
        x: TensorView,
        axis: Axes = None,
        unbiased: bool = True,
        keepdims: bool = False,
        *,
        correction: int | None = None,
    ) -> TensorView:
        if isinstance(axis, bool):  # the form `x.var(False)`
            axis, unbiased = None, axis
        return function(
            x,
            _reduced_axes(x, axis),
            correction=int(unbiased) if correction is None else correction,
            keepdims=keepdims,
        )

    return reduce


def _var_mean(x: TensorView, axis: Axes, *, correction: int, keepdims: bool) -> Any:
    return ops.var_mean(x, axes_in(x, axis), correction, keepdims)


def _extreme(name: str) -> Function:
    def reduce(x: TensorView, axis: Any = None, keepdims: bool = False) -> Any:
        if isinstance(axis, TensorView):
            return STANDARD[f"{name}imum"](x, axis)
        if axis is None:
            return STANDARD[name](x)
        at = STANDARD[f"arg{name}"](x, axis, keepdims=True)
        pair = ops.take_along_axis(x, at, axis), at
        return Ranked(*(y if keepdims else ops.squeeze(y, [axis]) for y in pair))

    return reduce


def _along(op: Function) -> Function:
    def apply(x: TensorView, axis: int | None, dtype: Any = None) -> TensorView:
        if axis is None:
            raise FuserError("dim must be given")
        return op(typed(x, dtype), axis)

    return apply


def _norm(
    x: TensorView, p: Any = 2, axis: Axes = None, keepdims: bool = False, dtype: Any = None
) -> TensorView:
    return numpy_names.norm(typed(x, dtype), p, _reduced_axes(x, axis), keepdims)


def where_method(x: TensorView, condition: Operand, other: Operand) -> TensorView:
    return STANDARD["where"](condition, x, other)


def _contiguous(x: TensorView) -> TensorView:
    """Whether torch would copy depends on the strides, unless an axis is expanded."""
    return viewed(x, x._twin() if x._is_expanded() else x, is_row_major=True)


def _to(
    x: TensorView, *args: Any, dtype: Any = None, device: Any = None, copy: bool = False
) -> TensorView:
    given = [each for each in (*args, dtype, device) if each is not None and each is not DEVICE]
    if len(given) > 1 or device not in (None, DEVICE):
        raise FuserError("a tensor of a fusion can change its type, but not its device")
    target = next(iter(given), x)
    return astype(x, target.dtype if isinstance(target, TensorView) else target, copy=copy)


def _divide(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode not in (None, "trunc", "floor"):
        raise FuserError(f'the rounding mode must be "trunc" or "floor", not {rounding_mode!r}')
    if rounding_mode == "trunc":
        return ops.trunc(ops.div(a, b))
    return STANDARD["floor_divide" if rounding_mode == "floor" else "divide"](a, b)


def _scaled(name: str) -> Function:
    return lambda a, b, *, alpha=None: STANDARD[name](a, b if alpha is None else b * alpha)


def _flatten(x: TensorView, start_dim: int = 0, end_dim: int = -1) -> TensorView:
    first, last = (axis_of(dim, max(x.ndim, 1)) for dim in (start_dim, end_dim))
    if first > last:
        raise FuserError("start_dim cannot come after end_dim")
    merged: Any = 1
    for size in x.shape[first : last + 1]:
        merged *= size
    return ops.reshape(x, [*x.shape[:first], merged, *x.shape[last + 1 :]])


def _unflatten(x: TensorView, axis: int, sizes: Sequence[Size]) -> TensorView:
    dim = axis_of(axis, x.ndim)
    return ops.reshape(x, [*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])


def _squeeze(x: TensorView, axis: Axes = None) -> TensorView:
    axes = [dim for dim in axes_in(x, axis) if x.size(dim) == 1]
    return ops.squeeze(x, axes) if axes else x


def _view(x: TensorView, *shape: Any) -> TensorView:
    if any(isinstance(size, DataType) or is_library_type(size) for size in shape):
        raise FuserError("the bits of a tensor cannot be read as another type")
    return ops.reshape(x, packed(shape))


def _narrow(x: TensorView, axis: int, start: Size, length: Size) -> TensorView:
    rest = manipulation.along(x, axis, slice(start, None))
    if not 0 <= length <= rest.size(axis):
        raise FuserError(f"the start and the length must lie within axis {axis}")
    return manipulation.along(rest, axis, slice(length))


def _split(x: TensorView, sizes: Any, axis: int = 0) -> tuple[TensorView, ...]:
    if isinstance(sizes, Sequence):
        *cuts, end = accumulate(sizes)
        if end != x.size(axis):
            raise FuserError(f"the sizes must add up to that of axis {axis}")
        return manipulation.pieces(x, cuts, axis)
    count = int((x.size(axis) + sizes - 1) // sizes)
    return manipulation.pieces(x, [sizes * n for n in range(1, count)], axis)


def _chunk(x: TensorView, chunks: int, axis: int = 0) -> tuple[TensorView, ...]:
    if (size := x.size(axis)) == 0:
        return (x,) * chunks
    return _split(x, size // chunks if size % chunks == 0 else size // chunks + 1, axis)


def _masked_fill(x: TensorView, mask: TensorView, value: Operand) -> TensorView:
    return ops.where(
        mask, value if category(x.dtype) >= Category.FLOAT else ops.cast(value, x.dtype), x
    )


def _in_float(x: TensorView) -> TensorView:
    """torch gives its default type to a tensor that is made of Python's floats."""
    if not x._is_weak:
        return x
    tracer = current().tracer
    return ops.cast(x, tracer.default_float() if tracer and is_torch_call() else DataType.Float)


def _filled(number: float) -> Function:
    return lambda *shape, dtype=None, device=None: _in_float(
        creation.full(packed(shape), number, dtype)
    )


def _new(number: float) -> Function:
    return lambda x, *shape, dtype=None, device=None: creation.full(
        packed(shape), number, dtype or x.dtype
    )


def _factory(function: Function) -> Function:
    return lambda *args, **kwargs: _in_float(function(*args, **kwargs))


FUNCTIONS: dict[str, Function] = {
    **numpy_names.FUNCTIONS,
    **LAYERS,
    **LOSSES,
    **{name: getattr(ops, name) for name in _OPS.split()},
    **{name: STANDARD[own] for name, own in _SYNONYMS.items()},
    **{name: lambda x, dtype=own: astype(x, dtype, copy=False) for name, own in _CASTS.items()},
    **{n: _reduction(STANDARD[n]) for n in "all any argmax argmin mean prod sum".split()},
    **{n: _factory(STANDARD[n]) for n in "arange eye full linspace".split()},
    **dict.fromkeys(("equal", "item", "tolist", "numpy", "masked_select"), needs_the_data),
    "add": _scaled("add"),
    "addcdiv": lambda x, a, b, *, value=1: x + a / b * value,
    "addcmul": lambda x, a, b, *, value=1: x + a * b * value,
    "amax": _reduction(statistics.max_),
    "amin": _reduction(statistics.min_),
    "clamp_max": lambda x, max: STANDARD["clip"](x, None, max),
    "clamp_min": lambda x, min: STANDARD["clip"](x, min),
    "argsort": STANDARD["argsort"],
    "chunk": _chunk,
    "clone": ops.set,
    "conj": numpy_names.conj_view,
    "contiguous": _contiguous,
    "detach": ops.stop_gradient,
    "dim": lambda x: x.ndim,
    "div": _divide,
    "expand": lambda x, *shape: ops.expand(x, packed(shape)),
    "expand_as": lambda x, other: ops.expand(x, other.shape),
    "flatten": _flatten,
    "flip": lambda x, *axes, axis=None: manipulation.flip(x, packed(axes) if axes else axis),
    "gather": lambda x, axis, index: ops.gather(x, index, axis),
    "index_select": lambda x, axis, index: ops.index_select(x, index, axis),
    "is_floating_point": lambda x: category(x.dtype) is Category.FLOAT,
    "log_softmax": _along(ops.log_softmax),
    "logcumsumexp": _along(ops.logcumsumexp),
    "logsumexp": lambda x, axis, keepdims=False: ops.logsumexp(x, axis, keepdims),
    "masked_fill": _masked_fill,
    "max": _extreme("max"),
    "meshgrid": lambda *xs, indexing=None: creation.meshgrid(
        *packed(xs), indexing=indexing or "ij"
    ),
    "min": _extreme("min"),
    "narrow": _narrow,
    "new_full": lambda x, shape, value, dtype=None: creation.full(shape, value, dtype or x.dtype),
    "new_ones": _new(1.0),
    "new_zeros": _new(0.0),
    "norm": _norm,
    "numel": lambda x: x.size,
    "ones": _filled(1.0),
    "permute": lambda x, *axes, axis=None: ops.permute(x, packed(axes) if axis is None else axis),
    "rand_like": ops.rand_like,
    "randn_like": ops.randn_like,
    "repeat": lambda x, *counts: manipulation.tile(x, packed(counts)),
    "reshape": lambda x, *shape: ops.reshape(x, packed(shape)),
    "reshape_as": lambda x, other: ops.reshape(x, other.shape),
    "scatter": lambda x, axis, index, src: ops.scatter(x, index, src, axis),
    "scatter_add": lambda x, axis, index, src: ops.scatter_reduce(x, index, src, axis, "sum"),
    "select": lambda x, axis, index: manipulation.along(x, axis, index),
    "softmax": _along(ops.softmax),
    "sort": lambda x, axis=-1, descending=False, stable=False: Ranked(
        *ops.sort(x, axis, descending, stable)
    ),
    "split": _split,
    "squeeze": _squeeze,
    "std": _spread(statistics.std),
    "sub": _scaled("subtract"),
    "t": manipulation.permute_dims,
    "tensordot": lambda a, b, dims=2: STANDARD["tensordot"](a, b, dims),
    "to": _to,
    "topk": lambda x, k, axis=-1, largest=True, sorted=True: Ranked(*ops.topk(x, k, axis, largest)),
    "transpose": manipulation.swapaxes,
    "type_as": _to,
    "unflatten": _unflatten,
    "var": _spread(statistics.var),
    "var_mean": _spread(_var_mean),
    "vector_norm": lambda x, ord=2, axis=None, keepdims=False: _norm(x, ord, axis, keepdims),
    "zeros": _filled(0.0),
}
FUNCTIONS |= {"view": _view, "view_as": FUNCTIONS["reshape_as"]}

IN_PLACE: dict[str, Function] = {
    **{
        f"{name}_": FUNCTIONS[name]
        for name in """abs add addcdiv addcmul clamp clamp_max clamp_min div exp lerp log
        masked_fill mul neg pow relu scatter scatter_add sigmoid sqrt sub tanh""".split()
    },
    "copy_": lambda x, source: assigned(x, (), source),
    "fill_": lambda x, value: assigned(x, (), value),
    "zero_": lambda x: assigned(x, (), 0),
}
"""Each of these methods writes what its function returns over the tensor."""
