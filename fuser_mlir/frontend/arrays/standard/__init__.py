"""The functions of the Python array API standard, in terms of the builder's ops.

Importing a module adds its functions to `FUNCTIONS`.
"""

from fuser_mlir.frontend.arrays.standard import (
    creation,
    data_types,
    elementwise,
    linear_algebra,
    manipulation,
    searching,
    statistics,
)
from fuser_mlir.frontend.arrays.standard.table import FUNCTIONS

__all__ = [
    "FUNCTIONS",
    "creation",
    "data_types",
    "elementwise",
    "linear_algebra",
    "manipulation",
    "searching",
    "statistics",
]
