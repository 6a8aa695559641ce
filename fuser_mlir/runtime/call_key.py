"""What two calls must have in common for one prepared run to serve both.

The checks of the inputs are skipped for a key that has been seen, so a key holds all that they
look at. The one exception is the range of an integer scalar, which is checked at each call.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fuser_mlir.runtime.signature import Signature
from fuser_mlir.scheduling.device import VECTOR_BYTES

PYTHON_NUMBERS = frozenset({bool, int, float, complex})

KeyFunction = Callable[[Sequence[Any], object], Hashable]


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
            found.append(int(inputs[at]))
        return tuple(found)

    return key


def _tensors_key(tensors: Sequence[Any], device: object) -> Hashable:
    found: list[Hashable] = [str(device) if device is not None else None]
    for x in tensors:
        address = x.data_ptr()  # 0 if there is no memory behind it
        alignment = address % VECTOR_BYTES if address else None
        found += type(x), x.shape, x.stride(), x.dtype, x.device, alignment, x.is_neg(), x.is_conj()
    return tuple(found)
