"""`==` and `!=` compare elements in `jit`, and must also compare handles outside it."""

from typing import Any

import numpy as np

from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.recording import is_traced
from fuser_mlir.frontend.values import TensorView, Val
from fuser_mlir.runtime.arrays.kinds import kind_of


def compare(name: str, a: Val, b: object) -> Any:
    """Applies the operator with the name `eq` or `ne`."""
    if not isinstance(b, Val | Number | np.generic) and not kind_of(b):
        return NotImplemented
    if is_traced() or not isinstance(b, Val) or (a._value is None and b._value is None):
        return getattr(ops, name)(a, b)
    return (_LazyTensorEquality if a.is_tensor() or b.is_tensor() else _LazyEquality)(name, a, b)


class _LazyEquality(Val):
    """Stands for `a == b` or `a != b` outside `jit`, and becomes an op when an op reads it.

    As a truth value it tells whether they are one handle, since scripts look handles up in lists.
    """

    def __init__(self, name: str, a: Val, b: Val) -> None:
        self._comparison = name, a, b

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or "_value" in vars(self):
            raise AttributeError(attribute)
        name, a, b = self._comparison
        vars(self).update(vars(getattr(ops, name)(a, b)))
        self._track()
        return getattr(self, attribute)

    def __bool__(self) -> bool:
        name, a, b = self._comparison
        return (a is b) == (name == "eq")

    def __repr__(self) -> str:
        name, a, b = self._comparison
        return f"{name}({a!r}, {b!r})"


class _LazyTensorEquality(_LazyEquality, TensorView):
    pass
