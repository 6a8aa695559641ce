"""Lets an XLA program call Python with its stream and the addresses of its buffers.

The handler is a ctypes callback, and these structures are the stable ones of XLA's foreign function
interface. So nothing is compiled against XLA.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, Structure, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p, sizeof
from functools import cache
from itertools import count
from typing import Any

Target = Callable[[int, int, list[int]], None]
"""It takes a device's number, a stream, and the addresses of the operands and then the results."""

NAME = "fuser_mlir_launch"
_API_VERSION = 0, 1
_METADATA_EXTENSION, _INTERNAL_ERROR = 1, 13
_TARGETS: dict[int, Target] = {}
_NUMBERS = count()


def _structure(**fields: Any) -> Any:
    """Each structure starts with its size, and a list of extensions."""
    members = [("size", c_size_t), ("extension", c_void_p), *fields.items()]
    return type("Structure", (Structure,), {"_fields_": members})


class _Scalar(Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_int64)))


_Version = _structure(major=c_int, minor=c_int)


class _Metadata(Structure):
    _fields_ = (("size", c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


class _Extension(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_Metadata)),
    )


_Function = ctypes.PYFUNCTYPE(c_void_p, c_void_p)
_Api = _structure(version=_Version, internal=c_void_p, functions=_Function * 18)
_CREATE_ERROR, _GET_STREAM, _GET_DEVICE = 0, 4, 17
"""These are positions among the API's functions."""
_Error = _structure(message=c_char_p, code=c_int)
_StreamQuery = _structure(context=c_void_p, answer=c_size_t)
_DeviceQuery = _structure(context=c_void_p, answer=ctypes.c_int32)
_Buffer = _structure(dtype=c_int, address=c_size_t)
_Buffers = _structure(count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _structure(
    count=c_int64, kinds=c_void_p, names=c_void_p, items=POINTER(POINTER(_Scalar))
)
_CallFrame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)


def _run(frame: Any) -> int | None:
    functions, context = frame.api[0].functions, frame.context
    stream = _StreamQuery(sizeof(_StreamQuery), None, context)
    device = _DeviceQuery(sizeof(_DeviceQuery), None, context)
    if error := functions[_GET_STREAM](byref(stream)) or functions[_GET_DEVICE](byref(device)):
        return error
    lists = frame.operands, frame.results
    addresses = [item[0].address for buffers in lists for item in buffers.items[: buffers.count]]
    return _TARGETS[frame.attributes.items[0][0].value[0]](device.answer, stream.answer, addresses)


@ctypes.CFUNCTYPE(c_void_p, c_void_p)
def _handler(address: int) -> int | None:
    """Returns an error of XLA's or nothing, since no exception can pass through XLA."""
    frame = _CallFrame.from_address(address)
    if (
        frame.extension
        and (query := _Extension.from_address(frame.extension)).kind == _METADATA_EXTENSION
    ):
        metadata = query.metadata[0]
        metadata.version, metadata.traits = _Version(sizeof(_Version), None, *_API_VERSION), 0
        return None
    try:
        return _run(frame)
    except BaseException as error:
        message = f"{type(error).__name__}: {error}".encode(errors="replace")
        created = _Error(sizeof(_Error), None, message, _INTERNAL_ERROR)
        return frame.api[0].functions[_CREATE_ERROR](byref(created))


@cache
def _register_handler(jax: Any) -> None:
    jax.ffi.register_ffi_target(NAME, jax.ffi.pycapsule(_handler), platform="CUDA")


def register(jax: Any, target: Target) -> int:
    """Returns the number that a call of `NAME` takes as its one attribute, to run the target."""
    _register_handler(jax)
    _TARGETS[number := next(_NUMBERS)] = target
    return number
