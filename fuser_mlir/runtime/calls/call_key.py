"""Defines what two calls must have in common for one prepared run to serve both.

The checks of the inputs are skipped for a key that has been seen, so a key holds all that they
look at. The one exception is the range of an integer scalar, which is checked at each call.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fuser_mlir.runtime.arrays.kinds import ArrayKind, describe_array, kind_of
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.target.device import VECTOR_BYTES

PYTHON_NUMBERS = frozenset({bool, int, float, complex})

KeyFunction = Callable[[Sequence[Any], object], Hashable]
Matcher = Callable[[Sequence[Any]], bool]


def key_function(signature: Signature) -> KeyFunction:
    """Returns a function from the inputs and the device to a key.

    It may raise on invalid inputs.
    """
    scalars, size_scalars = signature.scalars, signature.size_scalars
    if not scalars:
        return _tensors_key
    tensors = [position for position in range(len(signature.types)) if position not in scalars]

    def key(inputs: Sequence[Any], device: object) -> Hashable:
        found = [len(inputs), _tensors_key([inputs[position] for position in tensors], device)]
        for position in scalars:
            x = inputs[position]
            found.append(type(x) if type(x) in PYTHON_NUMBERS else (x.dtype, x.shape, x.device))
        for position in size_scalars:
            x = inputs[position]
            found.append(x if type(x) in PYTHON_NUMBERS else x.item())
        return tuple(found)

    return key


def matcher(signature: Signature, example: Sequence[Any]) -> Matcher:
    """Returns a test for inputs with the example's key. It is several times faster than a key."""
    tensors = [position for position in range(len(example)) if position not in signature.scalars]
    kinds = {position: type(example[position]) for position in signature.scalars}
    sizes = {position: example[position] for position in signature.size_scalars}
    make_matcher = _TENSOR_MATCHERS.get(kind_of(example[tensors[0]]))
    if make_matcher is None or not PYTHON_NUMBERS.issuperset(kinds.values()):
        return never
    count, same_tensors = len(example), make_matcher([example[position] for position in tensors])
    if not kinds:
        return same_tensors

    def matches(inputs: Sequence[Any]) -> bool:
        if len(inputs) != count:
            return False
        for position, kind in kinds.items():
            if type(inputs[position]) is not kind or (
                position in sizes and inputs[position] != sizes[position]
            ):
                return False
        return same_tensors([inputs[position] for position in tensors])

    return matches


def torch_matcher(example: Sequence[Any]) -> Matcher:
    """torch's guards compare the class, dispatch keys, dtype, device, shape and strides."""
    count, offsets = len(example), list(enumerate(x.data_ptr() % VECTOR_BYTES for x in example))
    has_repeats = len(set(map(id, example))) < count  # which guards for several tensors refuse
    separate = [_torch_guards([x]) for x in example] if has_repeats else []

    def check_each(*tensors: Any) -> bool:
        return all(same(x) for same, x in zip(separate, tensors, strict=True))

    check = check_each if has_repeats else _torch_guards(example)

    def matches(tensors: Sequence[Any]) -> bool:
        if len(tensors) != count or not check(*tensors):
            return False
        for position, offset in offsets:
            address = tensors[position].data_ptr()
            if not address or address % VECTOR_BYTES != offset:
                return False
        return True

    return matches


def _torch_guards(example: Sequence[Any]) -> Callable[..., bool]:
    guards = sys.modules["torch"]._C._dynamo.guards.TensorGuards
    return guards(*example, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def _cupy_matcher(example: Sequence[Any]) -> Matcher:
    forms = [(type(x), _cupy_form(x)) for x in example]

    def matches(arrays: Sequence[Any]) -> bool:
        if len(arrays) != len(forms):
            return False
        for x, (kind, form) in zip(arrays, forms, strict=True):
            if type(x) is not kind or _cupy_form(x) != form:
                return False
        return True

    return matches


def _cupy_form(x: Any) -> Hashable:
    return x.shape, x.strides, x.dtype, x.data.device_id, x.data.ptr % VECTOR_BYTES


_TENSOR_MATCHERS: dict[ArrayKind | None, Callable[[Sequence[Any]], Matcher]] = {
    ArrayKind.TORCH: torch_matcher,
    ArrayKind.CUPY: _cupy_matcher,
}


def never(inputs: Sequence[Any]) -> bool:
    return False


def _tensors_key(tensors: Sequence[Any], device: object) -> Hashable:
    found: list[Hashable] = [str(device) if device is not None else None]
    for x in tensors:
        if (kind := kind_of(x)) is ArrayKind.TORCH:
            address = x.data_ptr()  # 0 if there is no memory behind it
            alignment = address % VECTOR_BYTES if address else None
            form = x.shape, x.stride(), x.dtype, x.device, alignment, x.is_neg(), x.is_conj()
        elif kind is ArrayKind.CUPY:
            form = _cupy_form(x)
        else:
            info = describe_array(x)
            form = info._replace(address=info.address % VECTOR_BYTES)
        found += type(x), form
    return tuple(found)
