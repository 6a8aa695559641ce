"""Converts plans to JSON and back.

A value that JSON lacks becomes a list of a tag and its parts. Named tuples, dataclasses and enums
of this package are tagged with their names, so a new kind of step needs no code here. Decoding
builds those and nothing else.
"""

import base64
import dataclasses
import json
import sys
from enum import Enum
from typing import Any

from xdsl.dialects import gpu

from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.domain.symbolic.expr import Atom, Expr
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel

_PACKAGE = "fuser_mlir."


def dumps(value: object) -> bytes:
    """Returns one line of JSON.

    A dataclass that occurs several times, as a shared kernel does, is written once.
    """
    seen: dict[int, int] = {}

    def encode(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if id(value) in seen:
            return ["again", seen[id(value)]]
        tag, parts = _take_apart(value)
        encoded = [tag, *map(encode, parts)]
        if dataclasses.is_dataclass(kind):
            seen[id(value)] = len(seen)
        return encoded

    return json.dumps(encode(value), separators=(",", ":")).encode()


def loads(text: bytes) -> Any:
    seen: list[object] = []

    def decode(encoded: Any) -> Any:
        if not isinstance(encoded, list):
            return encoded
        tag, *parts = encoded
        if tag == "again":
            return seen[parts[0]]
        value = _put_together(tag, [decode(part) for part in parts])
        if dataclasses.is_dataclass(value):
            seen.append(value)
        return value

    return decode(json.loads(text))


def _take_apart(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if _is_record(kind):
        tag = f"{kind.__module__}:{kind.__name__}"
        if isinstance(value, Enum):
            return tag, [value.name]
        if isinstance(value, tuple):
            return tag, value
        return tag, [getattr(value, field.name) for field in dataclasses.fields(value)]
    match value:
        case tuple() | list() if kind in (tuple, list):
            return kind.__name__, value
        case dict():
            return "dict", value.items()
        case bytes():
            return "bytes", [base64.b64encode(value).decode()]
        case complex():
            return "complex", [value.real, value.imag]
        case Expr():
            return "expr", [value.offset, *value.terms]
        case Atom():
            return "atom", [value.op, value.operands, "" if value.operands else value.text]
        case GpuKernel():
            return "kernel", [print_module(value.function)]
    raise TypeError(f"a plan holds plain data, not a {kind.__name__}")


def _put_together(tag: str, parts: list[Any]) -> Any:
    match tag:
        case "tuple":
            return tuple(parts)
        case "list":
            return parts
        case "dict":
            return dict(parts)
        case "bytes":
            return base64.b64decode(*parts)
        case "complex":
            return complex(*parts)
        case "expr":
            return Expr(dict(parts[1:]), parts[0])
        case "atom":
            return Atom(*parts)
        case "kernel":
            (function,) = (op for op in parse_module(*parts).ops if isinstance(op, gpu.FuncOp))
            return GpuKernel(function)
    module, _, name = tag.partition(":")
    kind: Any = getattr(sys.modules.get(module), name, None)
    if not (isinstance(kind, type) and _is_record(kind)):
        raise ValueError(f"{tag} is not a type of plain data")
    return kind[parts[0]] if issubclass(kind, Enum) else kind(*parts)


def _is_record(kind: type) -> bool:
    is_plain = issubclass(kind, Enum | tuple) or dataclasses.is_dataclass(kind)
    return is_plain and kind.__module__.startswith(_PACKAGE)
