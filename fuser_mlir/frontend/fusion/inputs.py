"""Flattens the inputs of a call into one value for each input of the fusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuser_mlir.runtime.arrays.kinds import kind_of

_VECTORS = (list, tuple)


def flattened(inputs: Sequence[Any]) -> Sequence[Any]:
    """Expands each list or tuple among the inputs, which stands for a vector of scalars."""
    if not isinstance(inputs, _VECTORS) and kind_of(inputs):  # its rows would pass for the inputs
        raise TypeError("the inputs go in a list, even if there is just one")
    for value in inputs:
        if issubclass(type(value), _VECTORS):  # `isinstance` is slow to refuse a torch tensor
            return [
                x for item in inputs for x in (item if isinstance(item, list | tuple) else [item])
            ]
    return inputs
