"""Reduces an array's shape and strides to what a definition depends on."""

from functools import lru_cache
from typing import NamedTuple

from fuser_mlir.frontend.values.descriptors import compute_tensor_descriptor


class Layout(NamedTuple):
    is_one: tuple[bool, ...]
    contiguity: tuple[bool | None, ...]
    stride_order: tuple[int, ...]


@lru_cache(maxsize=4096)
def layout_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    contiguity, order = compute_tensor_descriptor(shape, strides)
    return Layout(tuple(size == 1 for size in shape), tuple(contiguity), tuple(order))
