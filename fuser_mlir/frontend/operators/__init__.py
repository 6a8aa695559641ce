"""What Python's operators and subscripts mean on scalars and tensors.

They mean what they mean on NumPy's arrays, and between scalars what they mean on Python's numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.operators.arithmetic import binary, negative
from fuser_mlir.frontend.operators.equality import compare
from fuser_mlir.frontend.operators.subscripts import subscript

_ARITHMETIC = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift".split()

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(binary, name) for name in _ARITHMETIC},
    **{name: partial(compare, name) for name in ("eq", "ne")},
    **{name: getattr(ops, name) for name in ("lt", "le", "gt", "ge", "abs")},
    "pos": ops.set,
    "neg": negative,
    "invert": ops.bitwise_not,
    "getitem": subscript,
}
