"""What a call must see to when its fusion overwrites inputs."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, raw_view, span_of
from fuser_mlir.runtime.arrays.dlpack import borrow
from fuser_mlir.runtime.arrays.kinds import ArrayKind, describe_array, is_torch, kind_of, to_numpy
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.target.device import VECTOR_BYTES


def with_exclusive_targets(
    run: Run, example: Sequence[Any], signature: Signature, targets: Sequence[int]
) -> Run:
    """For inputs with the layouts of `example`. One that shares memory with a target is copied.

    It then keeps its old values, as it would if it had memory of its own. If the caller's program
    reads it after the write, and so expects the new values, the call is refused.
    """
    tensors = [at for at in range(len(example)) if at not in signature.scalars]
    layouts = {at: describe_array(example[at]) for at in tensors}
    for at in targets:
        _check_writable(at, example[at], layouts[at])
    nbytes = {at: info.nbytes for at, info in layouts.items()}
    uses_torch = all(is_torch(example[at]) for at in tensors)
    may_be_read_only = [at for at in targets if kind_of(example[at]) is ArrayKind.DLPACK]
    address: Callable[[Any], int] = (
        sys.modules["torch"].Tensor.data_ptr if uses_torch else lambda x: describe_array(x).address
    )

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        inputs, end = list(inputs), 0
        for at in may_be_read_only:
            _check_writable(at, inputs[at], layouts[at])
        for start, at in sorted([(address(inputs[at]), at) for at in tensors]):
            if start < end:
                _separate(inputs, tensors, targets, signature)
                break
            end = start + nbytes[at]
        if uses_torch:  # autograd must notice if it has saved the old values
            sys.modules["torch"].autograd.graph.increment_version([inputs[at] for at in targets])
        return run(inputs)

    return adapted


def with_scalars_stored(run: Run, targets: Sequence[int]) -> Run:
    """Copies the last outputs of `run` into inputs that are host arrays of rank 0."""

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        places = {at: describe_array(x) for at, x in enumerate(inputs) if kind_of(x)}
        on_host = {at: raw_view(info) for at, info in places.items() if info.cuda_device is None}
        for target in targets:
            _check_writable(target, inputs[target], places[target])
            for at, place in on_host.items():
                if at != target and np.shares_memory(place, on_host[target]):
                    raise _shared(at, target)
        outputs = run(inputs)
        for target in reversed(targets):
            memory = raw_view(places[target], is_writable=True).view(places[target].dtype.numpy)
            memory[...] = to_numpy(outputs.pop())
            if is_torch(inputs[target]):
                sys.modules["torch"].autograd.graph.increment_version(inputs[target])
        return outputs

    return adapted


def _shared(position: int, target: int) -> FuserError:
    return FuserError(f"input {position} shares memory with input {target}, which is overwritten")


def _check_writable(position: int, array: Any, info: ArrayInfo) -> None:
    if problem := _why_not_writable(array, info):
        raise FuserError(f"input {position} cannot be overwritten: {problem}")


def _why_not_writable(array: Any, info: ArrayInfo) -> str | None:
    if (kind := kind_of(array)) is ArrayKind.JAX:
        return "JAX arrays are immutable, so return the new value as an output"
    if kind is ArrayKind.NUMPY and not array.flags.writeable:
        return "it is read-only"
    if kind is ArrayKind.DLPACK and not borrow(array).is_writable:
        return "it is read-only"
    reach = 0
    for stride, size in sorted(zip(info.strides, info.shape, strict=True)):
        if size > 1 and stride <= reach and 0 not in info.shape:
            return f"with the strides {list(info.strides)} its elements may share memory"
        reach += (size - 1) * stride
    return None


def _separate(
    inputs: list[Any], tensors: Sequence[int], targets: Sequence[int], signature: Signature
) -> None:
    places = {at: raw_view(describe_array(inputs[at])) for at in tensors}
    for at in tensors:
        shared = [t for t in targets if t != at and np.shares_memory(places[t], places[at])]
        if not shared:
            continue
        can_be_copied = at not in targets and kind_of(inputs[at]) in (
            ArrayKind.NUMPY,
            ArrayKind.TORCH,
        )
        for target in shared:
            if not can_be_copied or signature.is_read_after(at, target):
                raise _shared(at, target)
        inputs[at] = _copy(inputs[at])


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
