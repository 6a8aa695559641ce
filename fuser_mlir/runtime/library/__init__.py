"""Provides what a host program calls besides kernels: library functions and random seeds."""

from collections.abc import Mapping

from fuser_mlir.errors import FuserError
from fuser_mlir.reference.library import NUMPY, Function, numpy_like_functions
from fuser_mlir.runtime.library.generators import draw_on_host
from fuser_mlir.runtime.library.with_torch import TORCH_FUNCTIONS, TORCH_PRODUCTS, call_with_torch

__all__ = [
    "NUMPY_FUNCTIONS",
    "TORCH_FUNCTIONS",
    "TORCH_PRODUCTS",
    "call_with_torch",
    "library_function",
]

NUMPY_FUNCTIONS = numpy_like_functions(NUMPY, draw_on_host)


def library_function(functions: Mapping[str, Function], name: str) -> Function:
    if name not in functions:
        raise FuserError(
            f"host.library has no function {name}: it has {', '.join(NUMPY_FUNCTIONS)}"
        )
    return functions[name]
