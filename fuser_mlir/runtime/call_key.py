"""What two calls must have in common for one prepared run to serve both.

The checks of the inputs are skipped for a key that has been seen, so a key holds all that they
look at. The one exception is the range of an integer scalar, which is checked at each call.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fuser_mlir.runtime.signature import Signature
from fuser_mlir.scheduling.device import VECTOR_BYTES

PYTHON_NUMBERS = frozenset({bool, int, float, complex})

KeyFunction = Callable[[Sequence[Any], object], Hashable]
Matcher = Callable[[Sequence[Any]], bool]


def key_function(signature: Signature) -> KeyFunction:
    """It takes the inputs and the requested device, and raises unless tensors are torch's."""
    scalars, size_scalars = signature.scalars, signature.size_scalars
    if not scalars:
        return _tensors_key
    tensors = [at for at in range(len(signature.types)) if at not in scalars]

    def key(inputs: Sequence[Any], device: object) -> Hashable:
        found = [len(inputs), _tensors_key([inputs[at] for at in tensors], device)]
        for at in scalars:
            x = inputs[at]
            found.append(type(x) if type(x) in PYTHON_NUMBERS else (x.dtype, x.shape, x.device))
        for at in size_scalars:
            x = inputs[at]
            found.append(x if type(x) in PYTHON_NUMBERS else x.item())
        return tuple(found)

    return key


def matcher(signature: Signature, example: Sequence[Any]) -> Matcher:
    """A test that passes only inputs with the example's key, several times faster than a key.

    torch's guards compare the class, dispatch keys, dtype, device, shape and strides.
    """
    tensors = [at for at in range(len(example)) if at not in signature.scalars]
    kinds = {at: type(example[at]) for at in signature.scalars}
    sizes = {at: example[at] for at in signature.size_scalars}
    if not PYTHON_NUMBERS.issuperset(kinds.values()):
        return never
    count, offsets = len(example), [(at, example[at].data_ptr() % VECTOR_BYTES) for at in tensors]
    guards = sys.modules["torch"]._C._dynamo.guards.TensorGuards(
        *(example[at] for at in tensors), dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    same_form = guards.check

    def same_form_with_scalars(*inputs: Any) -> bool:
        for at, kind in kinds.items():
            if type(inputs[at]) is not kind or (at in sizes and inputs[at] != sizes[at]):
                return False
        return same_form(*map(inputs.__getitem__, tensors))

    check = same_form_with_scalars if kinds else same_form

    def matches(inputs: Sequence[Any]) -> bool:
        if len(inputs) != count or not check(*inputs):
            return False
        for at, offset in offsets:
            address = inputs[at].data_ptr()
            if not address or address % VECTOR_BYTES != offset:
                return False
        return True

    return matches


def never(inputs: Sequence[Any]) -> bool:
    return False


def _tensors_key(tensors: Sequence[Any], device: object) -> Hashable:
    found: list[Hashable] = [str(device) if device is not None else None]
    for x in tensors:
        address = x.data_ptr()  # 0 if there is no memory behind it
        alignment = address % VECTOR_BYTES if address else None
        found += type(x), x.shape, x.stride(), x.dtype, x.device, alignment, x.is_neg(), x.is_conj()
    return tuple(found)
