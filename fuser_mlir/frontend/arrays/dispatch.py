"""Finds the function that a method, a NumPy function or a torch function stands for."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.arrays import numpy_names, torch_names
from fuser_mlir.frontend.arrays.calling import call
from fuser_mlir.frontend.arrays.namespace import DEVICE
from fuser_mlir.frontend.arrays.standard import FUNCTIONS
from fuser_mlir.frontend.arrays.standard.table import Function
from fuser_mlir.frontend.recording import current, is_torch_call, user_location
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.frontend.values.argument_checks import wrong_type
from fuser_mlir.runtime.arrays.kinds import kind_of

Keywords = Mapping[str, Any]

_ATTRIBUTES: dict[str, Function] = {
    "T": FUNCTIONS["permute_dims"],
    "mT": FUNCTIONS["matrix_transpose"],
    "at": numpy_names.At,
    "device": lambda x: DEVICE,
    "imag": FUNCTIONS["imag"],
    "real": FUNCTIONS["real"],
}


def attribute(tensor: TensorView, name: str) -> Any:
    if name in _ATTRIBUTES:
        return call(name, _ATTRIBUTES[name], (tensor,), {})
    if name in torch_names.IN_PLACE:
        return partial(_in_place, name, tensor)
    if name in numpy_names.METHODS or name in torch_names.FUNCTIONS:
        return partial(_method, name, tensor)
    raise AttributeError(f"{user_location()}: a tensor of a fusion has no attribute {name!r}")


def _method(name: str, tensor: TensorView, /, *args: Any, **kwargs: Any) -> Any:
    """Where libraries disagree, as on `max(0)`, a keyword decides, or else the caller's arrays."""
    is_torchs = "dim" in kwargs or (is_torch_call() and "axis" not in kwargs)
    if name == "sort" and not is_torchs:
        raise FuserError(
            "sort: NumPy's method sorts in place, and JAX's does not: use the function",
            user_location(),
        )
    if name == "where":  # the method's tensor is the function's second argument
        return call(name, torch_names.where_method, (tensor, *args), kwargs)
    tables = (numpy_names.METHODS, torch_names.FUNCTIONS)[:: -1 if is_torchs else 1]
    return call(name, tables[0].get(name) or tables[1][name], (tensor, *args), kwargs)


def _in_place(name: str, tensor: TensorView, /, *args: Any, **kwargs: Any) -> TensorView:
    value, tracer = (
        call(name, torch_names.IN_PLACE[name], (tensor, *args), kwargs),
        current().tracer,
    )
    if tracer is None:
        raise FuserError(f"{name}: only a jit function can write in place", user_location())
    return tracer.write(name, tensor, value)


def numpy_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    """NumPy hands over a number of its own as an array of rank 0."""
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    plain = tuple(x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in args)
    return _function("numpy", name, numpy_names.FUNCTIONS, plain, kwargs)


def numpy_function(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    return _function("numpy", function.__name__, numpy_names.FUNCTIONS, args, kwargs)


def torch_function(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    name = function.__name__.removeprefix("linalg_").removeprefix("special_")
    names = numpy_names if function.__name__ == "linalg_norm" else torch_names
    return _function("torch", name, names.FUNCTIONS, args, kwargs)


def _function(
    library: str, name: str, table: Mapping[str, Function], args: tuple[Any, ...], kwargs: Keywords
) -> Any:
    if arrays := [x for x in (*args, *kwargs.values()) if kind_of(x)]:
        raise wrong_type("a tensor or a scalar", arrays[0])
    if name not in table:
        problem = f"{library}'s {name} cannot be traced: write it out, or see fuser_mlir.ops"
        raise FuserError(problem, user_location())
    return call(name, table[name], args, kwargs)
