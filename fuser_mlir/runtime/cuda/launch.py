"""Launches a kernel at the least cost to the host.

All that the driver reads lies in one buffer, packed ahead but for the stream and the arguments.
The call goes through ctypes, which hands over addresses without converting anything.
"""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import Category, DType, Number
from fuser_mlir.runtime.cuda.driver import Gpu, bindings, checked, library
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.cuda.tensor_maps import EncodedMap

# A CUlaunchConfig: the grid, the block, shared bytes, the stream, attributes and their count.
CONFIG = struct.Struct("=7I4xQQI4x")
STREAM_OFFSET = 32
_COOPERATIVE = ctypes.create_string_buffer(struct.pack("=I4xI", 2, 1), 72)  # a CUlaunchAttribute
_CELL = 16
"""Each argument gets this many bytes. A narrower argument uses the first of them."""

Submit = Callable[[Any, Any, Any, None], int]
"""Such a function stands in for `cuLaunchKernelEx`."""
_FLOAT_FORMATS = {DType.F16: "=e", DType.F32: "=f", DType.F64: "=d"}


def launcher(
    gpu: Gpu,
    kernel: KernelImage,
    sizes: Mapping[str, int],
    slots: Sequence[int],
    stream: Callable[[], int],
    address_of: Callable[[Any], int] | None = None,
    is_polled: bool = False,
    submit: Submit | None = None,
) -> Callable[[list[Any]], None]:
    """Returns a function that launches the kernel on the numbers and arrays in a list's `slots`.

    Without `address_of`, an array has a `data_ptr()` method.
    """
    grid = kernel.grid_for(sizes)
    if 0 in grid:
        return lambda values: None
    if kernel.is_cooperative:
        kernel.check_resident(grid, gpu.resident_blocks(kernel))
    attributes, flags = (ctypes.addressof(_COOPERATIVE), 1) if kernel.is_cooperative else (0, 0)
    config = ctypes.create_string_buffer(
        CONFIG.pack(*grid, *kernel.block, kernel.shared_bytes, 0, attributes, flags)
        + bytes(_CELL * len(kernel.scalars))
        + b"".join(struct.pack("=q8x", sizes[name]) for name in kernel.size_names)
    )
    count, first = len(kernel.scalars) + len(kernel.size_names), CONFIG.size
    cells = (ctypes.addressof(config) + first + _CELL * position for position in range(count))
    loaded = gpu.function(kernel, is_polled)
    maps = [EncodedMap(gpu, loaded, tensor.at(sizes)) for tensor in kernel.tensor_maps]
    table = (ctypes.c_void_p * (count + len(maps) + 1))(*cells, *(m.pointer for m in maps))
    formats = "".join(f"{_CELL}s" if dtype else "Q8x" for dtype in kernel.scalars)
    fill = struct.Struct(f"=QQI4x{formats}").pack_into

    function = ctypes.c_void_p(int(loaded))
    call, lock = submit or library().cuLaunchKernelEx, threading.Lock()
    encoders = [scalar_encoder(dtype) if dtype else address_of for dtype in kernel.scalars]
    parameters = list(zip(slots, encoders, strict=True))

    def launch(values: list[Any]) -> None:
        arguments = []
        for slot, encode in parameters:
            arguments.append(encode(values[slot]) if encode else values[slot].data_ptr())
        with lock:
            fill(config, STREAM_OFFSET, stream(), attributes, flags, *arguments)
            for tensor in maps:
                if tensor.address != arguments[tensor.argument]:
                    tensor.point_at(arguments[tensor.argument])
            if call(config, function, table, None):
                # The driver refuses a function whose context is not current on this thread.
                with gpu.current():
                    checked((bindings().CUresult(call(config, function, table, None)),))

    return launch


def scalar_encoder(dtype: DType) -> Callable[[Number], bytes]:
    """Returns an encoder for `convert(number, dtype)`, which avoids NumPy where it can."""

    def general(number: Number) -> bytes:
        return convert(number, dtype).tobytes()

    if dtype.category <= Category.INTEGER:
        return struct.Struct("=Q" if dtype is DType.U64 else "=q").pack
    quick: Callable[[Any], bytes]
    if dtype is DType.BF16:
        quick = _bfloat16_bytes
    elif dtype in _FLOAT_FORMATS:
        quick = struct.Struct(_FLOAT_FORMATS[dtype]).pack
    else:
        return general

    def encode(number: Number) -> bytes:
        try:
            exact = isinstance(number, float) or abs(number) <= 1 << 53  # else it would round twice
            return quick(number.real) if exact else general(number)
        except (OverflowError, ValueError):  # an infinity or a NaN, before or after rounding
            return general(number)

    return encode


def _bfloat16_bytes(number: float) -> bytes:
    last_place = max(math.frexp(number)[1], -125) - 8
    rounded = math.ldexp(round(math.ldexp(number, -last_place)), last_place)
    return struct.pack("<f", math.copysign(rounded, number))[2:]
