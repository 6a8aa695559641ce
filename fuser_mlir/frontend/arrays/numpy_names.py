"""Lists NumPy's functions and methods where they differ from the standard's. JAX's are the same."""

import math
from collections.abc import Sequence
from typing import Any

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard import FUNCTIONS as STANDARD
from fuser_mlir.frontend.arrays.standard import manipulation, statistics
from fuser_mlir.frontend.arrays.standard.data_types import finfo
from fuser_mlir.frontend.arrays.standard.linear_algebra import tensordot
from fuser_mlir.frontend.arrays.standard.manipulation import flattened
from fuser_mlir.frontend.arrays.standard.table import (
    Axes,
    Function,
    inexact,
    listed,
    needs_the_data,
    viewed,
)
from fuser_mlir.frontend.data_type import category
from fuser_mlir.frontend.operators.assignments import added_at, assigned
from fuser_mlir.frontend.values import Operand, TensorView

_SYNONYMS = {
    **{f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh tan2".split()},
    **{"absolute": "abs", "power": "pow", "rint": "round", "conjugate": "conj"},
    **{
        "invert": "bitwise_invert",
        "left_shift": "bitwise_left_shift",
        "amax": "max",
        "amin": "min",
    },
    **{"right_shift": "bitwise_right_shift", "concatenate": "concat", "transpose": "permute_dims"},
}


def packed(values: Sequence[Any]) -> list[Any]:
    """Takes sizes or axes either as a method's arguments, or in one sequence."""
    return listed(values[0]) if len(values) == 1 else list(values)


def _running(function: Function) -> Function:
    return lambda x, axis=None, dtype=None: function(
        flattened(x) if axis is None else x, axis, dtype
    )


def _flat_without_axis(sort: Function) -> Function:
    return lambda x, axis=-1, *, stable=True, descending=False: (
        sort(flattened(x), 0, descending) if axis is None else sort(x, axis, descending)
    )


def _split(x: TensorView, indices_or_sections: Any, axis: int = 0) -> list[TensorView]:
    if isinstance(indices_or_sections, Sequence):
        return list(manipulation.pieces(x, indices_or_sections, axis))
    count = int(indices_or_sections)
    if count < 1 or x.size(axis) % count != 0:
        raise FuserError(f"axis {axis} cannot be cut into {count} equal parts")
    return list(manipulation.pieces(x, [x.size(axis) // count * n for n in range(1, count)], axis))


def _pad(
    x: TensorView, pad_width: Any, mode: str = "constant", constant_values: Operand = 0
) -> TensorView:
    if mode != "constant":
        raise FuserError(f'the mode must be "constant", not {mode!r}')
    given = listed(pad_width)
    pairs = [listed(pair) for pair in given] if isinstance(given[0], Sequence) else [given]
    pairs = pairs * x.ndim if len(pairs) == 1 else pairs
    if len(pairs) != x.ndim:
        raise FuserError(f"pad_width needs a pair for each of the {x.ndim} axes")
    widths = [n for pair in reversed(pairs) for n in (pair[0], pair[-1])]
    if any(isinstance(n, int) and n < 0 for n in widths):
        raise FuserError("pad_width cannot be negative")
    return ops.pad(x, widths, constant_values)


def _dot(a: Any, b: Any) -> TensorView:
    if not (isinstance(a, TensorView) and isinstance(b, TensorView) and a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim < 3 else tensordot(a, b, ([-1], [-2]))


def _einsum(equation: str, *operands: TensorView) -> TensorView:
    result = ops.einsum(equation, *operands)
    only_moves = len(operands) == 1 and result.ndim == operands[0].ndim
    return viewed(result, operands[0]) if only_moves else result


def _reciprocal(x: TensorView) -> TensorView:
    if category(x.dtype) < Category.FLOAT:
        raise FuserError("NumPy's rounds the result for integers toward zero: write 1 / x")
    return ops.reciprocal(x)


def conj_view(x: TensorView) -> TensorView:
    return viewed(STANDARD["conj"](x), x)


def norm(
    x: TensorView, ord: float | None = None, axis: Axes = None, keepdims: bool = False
) -> TensorView:
    """Returns the norm of vectors. A vector of zeros gets a gradient of zero."""
    x = inexact(x)
    if ord in (math.inf, 1):
        return (statistics.sum_ if ord == 1 else statistics.max_)(abs(x), axis, keepdims=keepdims)
    if ord not in (None, 2, "fro"):
        raise FuserError(f"the order must be 1, 2 or inf, not {ord!r}")
    size = abs(x) if category(x.dtype) is Category.COMPLEX else x
    return statistics.root(statistics.sum_(size * size, axis, keepdims=keepdims))


def _norm(
    x: TensorView, ord: float | None = None, axis: Axes = None, keepdims: bool = False
) -> TensorView:
    if ord not in (None, "fro") and len(range(x.ndim) if axis is None else listed(axis)) > 1:
        raise FuserError("of the norms of a matrix, only Frobenius's can be traced")
    return norm(x, ord, axis, keepdims)


def nan_to_num(
    x: TensorView, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> TensorView:
    if category(x.dtype) < Category.FLOAT:
        return ops.set(x)
    limits = finfo(x)
    finite = ops.where(ops.isneginf(x), limits.min if neginf is None else neginf, x)
    finite = ops.where(ops.isposinf(x), limits.max if posinf is None else posinf, finite)
    return ops.where(ops.isnan(x), nan, finite)


FUNCTIONS: dict[str, Function] = {
    **STANDARD,
    **{name: STANDARD[own] for name, own in _SYNONYMS.items()},
    **{name: getattr(ops, name) for name in "exp2 fmod gcd isneginf isposinf".split()},
    **dict.fromkeys(("argwhere", "flatnonzero", "unique"), needs_the_data),
    "argsort": _flat_without_axis(STANDARD["argsort"]),
    "copy": ops.set,
    "cumprod": _running(statistics.cumulative_prod),
    "cumsum": _running(statistics.cumulative_sum),
    "dot": _dot,
    "einsum": _einsum,
    "fabs": lambda x: ops.abs(inexact(x)),
    "nan_to_num": nan_to_num,
    "ndim": lambda x: x.ndim,
    "norm": _norm,
    "outer": lambda a, b: flattened(a)[:, None] * flattened(b),
    "pad": _pad,
    "ravel": flattened,
    "reciprocal": _reciprocal,
    "shape": lambda x: x.shape,
    "size": lambda x, axis=None: x.size if axis is None else x.size(axis),
    "sort": _flat_without_axis(STANDARD["sort"]),
    "split": _split,
    "swapaxes": manipulation.swapaxes,
}

METHODS: dict[str, Function] = {
    **{
        name: FUNCTIONS[name]
        for name in """all any argmax argmin argsort astype clip
    copy cumprod cumsum dot max mean min nonzero prod ravel repeat round searchsorted squeeze std
    sum swapaxes take var""".split()
    },
    **dict.fromkeys(("conj", "conjugate"), conj_view),
    "flatten": lambda x: ops.set(flattened(x)),
    "item": needs_the_data,
    "reshape": lambda x, *shape: ops.reshape(x, packed(shape)),
    "to_device": lambda x, device, stream=None: x,
    "tolist": needs_the_data,
    "transpose": lambda x, *axes: manipulation.permute_dims(x, packed(axes) or None),
}


class At:
    """`x.at[key].set(value)` returns a changed copy, as in JAX."""

    def __init__(self, tensor: TensorView, key: Any = ()) -> None:
        self._tensor, self._key = tensor, key

    def __getitem__(self, key: Any) -> "At":
        return At(self._tensor, key)

    def set(self, value: Any) -> TensorView:
        return assigned(self._tensor, self._key, value)

    def add(self, value: Any) -> TensorView:
        """Each value counts, also where an index repeats."""
        return added_at(self._tensor, self._key, value)
