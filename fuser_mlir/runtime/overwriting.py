"""What a call must see to when its fusion overwrites inputs."""

import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays import ArrayInfo, describe_array, is_torch, span_of
from fuser_mlir.runtime.backend import Run
from fuser_mlir.scheduling.device import VECTOR_BYTES


def with_exclusive_targets(
    run: Run, example: Sequence[Any], scalars: Sequence[int], targets: Sequence[int]
) -> Run:
    """For inputs with the layouts of `example`. One that shares memory with a target is copied.

    It then keeps its old values, as it would if it had memory of its own.
    """
    tensors = [at for at in range(len(example)) if at not in scalars]
    layouts = {at: describe_array(example[at]) for at in tensors}
    for at in targets:
        if problem := _why_not_writable(example[at], layouts[at]):
            raise FuserError(f"input {at} cannot be overwritten: {problem}")
    nbytes = {at: span_of(i.shape, i.strides) * i.dtype.itemsize for at, i in layouts.items()}
    uses_torch = all(is_torch(example[at]) for at in tensors)
    address: Callable[[Any], int] = (
        sys.modules["torch"].Tensor.data_ptr if uses_torch else lambda x: describe_array(x).address
    )

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        inputs, end = list(inputs), 0
        for start, at in sorted([(address(inputs[at]), at) for at in tensors]):
            if start < end:
                _separate(inputs, tensors, targets)
                break
            end = start + nbytes[at]
        if uses_torch:  # autograd must notice if it has saved the old values
            sys.modules["torch"].autograd.graph.increment_version([inputs[at] for at in targets])
        return run(inputs)

    return adapted


def _why_not_writable(array: Any, info: ArrayInfo) -> str | None:
    if type(array).__module__.startswith("jax"):
        return "JAX arrays are immutable"
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        return "it is read-only"
    reach = 0
    for stride, size in sorted(zip(info.strides, info.shape, strict=True)):
        if size > 1 and stride <= reach and 0 not in info.shape:
            return f"with the strides {list(info.strides)} its elements may share memory"
        reach += (size - 1) * stride
    return None


def _separate(inputs: list[Any], tensors: Sequence[int], targets: Sequence[int]) -> None:
    places = {at: _addresses(describe_array(inputs[at])) for at in tensors}
    for at in tensors:
        target = next(
            (t for t in targets if t != at and np.shares_memory(places[t], places[at])), None
        )
        if target is None:
            continue
        if at in targets or not (is_torch(inputs[at]) or isinstance(inputs[at], np.ndarray)):
            raise FuserError(f"input {at} shares memory with input {target}, which is overwritten")
        inputs[at] = _copy(inputs[at])


def _addresses(info: ArrayInfo) -> Any:
    """A NumPy array over the same addresses, which must never be read: they may be a GPU's."""
    size = info.dtype.itemsize
    interface = {
        "version": 3,
        "data": (info.address or size, True),
        "typestr": f"|V{size}",
        "shape": info.shape,
        "strides": tuple(stride * size for stride in info.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _copy(array: Any) -> Any:
    """With the same strides and alignment, so that the same kernels serve."""
    info = describe_array(array)
    span, size = span_of(info.shape, info.strides), info.dtype.itemsize
    if is_torch(array):
        memory = array.new_empty(span + VECTOR_BYTES)
        first = (info.address - memory.data_ptr()) % VECTOR_BYTES // size
        memory[first : first + span] = array.detach().as_strided((span,), (1,))
        return memory.as_strided(info.shape, info.strides, first)
    memory = np.empty(span * size + VECTOR_BYTES, np.uint8)
    first = (info.address - memory.ctypes.data) % VECTOR_BYTES
    copy = np.ndarray(info.shape, array.dtype, memory.data, first, array.strides)
    copy[...] = array
    return copy
