"""Encodes the tensor maps that a launch passes by value."""

import ctypes
from typing import Any

from fuser_mlir.lowering.cuda.tile_copies import EMPTY_TENSOR_BYTES, EMPTY_TENSORS
from fuser_mlir.lowering.gpu.tensor_maps import TensorMap
from fuser_mlir.runtime.cuda.driver import Gpu, bindings, checked, library

_BYTES, _ALIGNMENT = 128, 128
_DATA_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
"""These are the driver's codes for the unsigned integers of so many bytes."""
_TF32 = 11
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTE_TO_256_BYTES = 3


class EncodedMap:
    """Holds the 128 bytes of one map. A launch copies them, so they may change after it."""

    def __init__(self, gpu: Gpu, function: Any, tensor: TensorMap) -> None:
        """The map's expressions are numbers by now."""
        self._gpu, self._tensor = gpu, tensor
        self._memory = ctypes.create_string_buffer(_BYTES + _ALIGNMENT)
        start = ctypes.addressof(self._memory)
        self.pointer = ctypes.c_void_p(start + -start % _ALIGNMENT)
        self.argument = tensor.argument
        self.address: int | None = None
        """The map describes the argument at this address."""
        self._offset = tensor.offset.offset * tensor.itemsize
        self._replace = library().cuTensorMapReplaceAddress
        self._is_empty = 0 in tensor.sizes
        if self._is_empty:
            with gpu.current() as cuda:
                module = checked(cuda.cuFuncGetModule(function))
                stand_in = int(checked(cuda.cuModuleGetGlobal(module, EMPTY_TENSORS.encode())))
            self._encode(stand_in + EMPTY_TENSOR_BYTES * tensor.is_stored, [1] * len(tensor.sizes))

    def point_at(self, address: int) -> None:
        if self._is_empty:
            return
        first = address + self._offset
        # The driver refuses to replace an address if no context is current on this thread.
        if self.address is None or self._replace(self.pointer, ctypes.c_void_p(first)):
            self.address = None
            self._encode(first, [size.offset for size in self._tensor.sizes])
        self.address = address

    def _encode(self, first: int, sizes: list[int]) -> None:
        tensor, rank = self._tensor, len(sizes)
        wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
        with self._gpu.current():
            status = library().cuTensorMapEncodeTiled(
                self.pointer,
                _TF32 if tensor.rounds_to_tf32 else _DATA_TYPES[tensor.itemsize],
                rank,
                ctypes.c_void_p(first),
                wide(*sizes),
                wide(*(stride.offset * tensor.itemsize for stride in tensor.strides[1:])),
                narrow(*tensor.box),
                narrow(*[1] * rank),  # the steps between the elements of a box
                0,  # no interleaving
                _SWIZZLES[tensor.swizzle],
                _PROMOTE_TO_256_BYTES,
                0,  # zeros lie outside the tensor
            )
        checked((bindings().CUresult(status),))
