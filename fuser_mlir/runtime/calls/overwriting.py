"""Keeps a call correct when its fusion overwrites inputs that may share memory."""

import sys
from collections.abc import Callable, Mapping, Sequence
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
    """Wraps `run` for inputs laid out as `example`, and copies any input that overlaps a target.

    It then keeps its old values, as it would if it had memory of its own. If the caller's program
    reads it after the write, and so expects the new values, the call is refused.
    """
    tensors = [position for position in range(len(example)) if position not in signature.scalars]
    layouts = {position: describe_array(example[position]) for position in tensors}
    for position in targets:
        _check_writable(position, example[position], layouts[position])
    nbytes = {position: info.nbytes for position, info in layouts.items()}
    uses_torch = all(is_torch(example[position]) for position in tensors)
    may_be_read_only = [
        position for position in targets if kind_of(example[position]) is ArrayKind.DLPACK
    ]
    address: Callable[[Any], int] = (
        sys.modules["torch"].Tensor.data_ptr if uses_torch else lambda x: describe_array(x).address
    )

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        inputs, end = list(inputs), 0
        for position in may_be_read_only:
            _check_writable(position, inputs[position], layouts[position])
        starts = sorted([(address(inputs[position]), position) for position in tensors])
        for start, position in starts:
            if start < end:
                for group in _overlapping(starts, nbytes):
                    _separate(inputs, group, [t for t in targets if t in group], signature)
                break
            end = start + nbytes[position]
        if uses_torch:  # autograd must notice if it has saved the old values
            sys.modules["torch"].autograd.graph.increment_version(
                [inputs[position] for position in targets]
            )
        return run(inputs)

    return adapted


def with_scalars_stored(run: Run, targets: Sequence[int]) -> Run:
    """Copies the last outputs of `run` into inputs that are host arrays of rank 0."""

    def adapted(inputs: Sequence[Any]) -> list[Any]:
        arrays = {position: describe_array(x) for position, x in enumerate(inputs) if kind_of(x)}
        on_host = {
            position: raw_view(info)
            for position, info in arrays.items()
            if info.cuda_device is None
        }
        for target in targets:
            _check_writable(target, inputs[target], arrays[target])
            for position, host_array in on_host.items():
                if position != target and np.shares_memory(host_array, on_host[target]):
                    raise _overlap_error(position, target)
        outputs = run(inputs)
        for target in reversed(targets):
            memory = raw_view(arrays[target], is_writable=True).view(arrays[target].dtype.numpy)
            memory[...] = to_numpy(outputs.pop())
            if is_torch(inputs[target]):
                sys.modules["torch"].autograd.graph.increment_version(inputs[target])
        return outputs

    return adapted


def _overlap_error(position: int, target: int) -> FuserError:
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


def _overlapping(starts: Sequence[tuple[int, int]], nbytes: Mapping[int, int]) -> list[list[int]]:
    """Groups the inputs whose ranges of addresses meet. `starts` has addresses and positions."""
    groups: list[list[int]] = []
    end = 0
    for start, position in starts:
        if start >= end:
            groups.append([])
        groups[-1].append(position)
        end = max(end, start + nbytes[position])
    return [sorted(group) for group in groups if len(group) > 1]


def _separate(
    inputs: list[Any], tensors: Sequence[int], targets: Sequence[int], signature: Signature
) -> None:
    arrays = {position: raw_view(describe_array(inputs[position])) for position in tensors}
    for position in tensors:
        shared = [
            t for t in targets if t != position and np.shares_memory(arrays[t], arrays[position])
        ]
        if not shared:
            continue
        can_be_copied = position not in targets and kind_of(inputs[position]) in (
            ArrayKind.NUMPY,
            ArrayKind.TORCH,
        )
        for target in shared:
            if not can_be_copied or signature.is_read_after(position, target):
                raise _overlap_error(position, target)
        inputs[position] = _copy(inputs[position])


def _copy(array: Any) -> Any:
    """Copies an array with the same strides and alignment, so that the same kernels serve."""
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
