"""Lets a tensor pass for an array of the array API standard, of NumPy and of torch.

`standard/` has the one implementation, under the standard's names. The modules `numpy_names` and
`torch_names` list where those libraries differ, and `dispatch` answers their protocols.
"""

from collections.abc import Callable
from typing import Any

from fuser_mlir.frontend.arrays import dispatch, namespace
from fuser_mlir.frontend.arrays.standard import FUNCTIONS

PROTOCOLS: dict[str, Callable[..., Any]] = {
    "array_namespace": namespace.array_namespace,
    "attribute": dispatch.attribute,
    "matmul": FUNCTIONS["matmul"],
    "numpy_function": dispatch.numpy_function,
    "numpy_ufunc": dispatch.numpy_ufunc,
    "torch_function": dispatch.torch_function,
}
