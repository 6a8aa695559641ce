"""Prints a definition as Python source, and as a whole script that runs it on random inputs.

The source repeats the calls that built the definition, so it needs no code for any one op. If those
calls do not rebuild it (it was parsed, or scheduled), the source holds its IR instead.
"""

import math
import operator
import platform
import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from fuser_mlir.dialects.text import print_module
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.fusion.graph import Fusion
from fuser_mlir.frontend.recording import BuilderCall
from fuser_mlir.frontend.values import Val
from fuser_mlir.frontend.version import version
from fuser_mlir.runtime.arrays.array_info import span_of
from fuser_mlir.runtime.arrays.kinds import describe_input, to_numpy

_FUNCTION = "nvfuser_fusion"
_METHODS = ("define_tensor", "define_scalar", "define_vector", "add_output")


def function_source(fusion: Fusion, new_definition: Callable[[], Any]) -> str:
    """Returns the source of a function that rebuilds the fusion.

    `new_definition` makes an empty `FusionDefinition`, on which the source is tried.
    """
    try:
        source = _function(_Transcript(fusion._recording.calls).lines)
        scope = {"FusionDefinition": new_definition, "DataType": DataType}
        with warnings.catch_warnings(action="ignore"), new_definition() as copy:
            exec(source, scope)
            scope[_FUNCTION](copy)  # pyright: ignore[reportCallIssue]
        if copy.fusion._key()[0] == fusion._key()[0]:
            return source
    except (FuserError, TypeError):  # an argument has no spelling, or came from no call
        pass
    text = print_module(fusion._recording.module).splitlines(keepends=True)
    return _function(["fd.define_from_mlir(", *(f"    {line!a}" for line in text), ")"])


def input_source(inputs: Sequence[Any]) -> list[str]:
    """Returns, for each input, a Python expression for a random one like it."""
    return [
        f"[{', '.join(input_source(x))}]" if isinstance(x, list | tuple) else _random_like(x)
        for x in inputs
    ]


def script_source(function: str, approximate: bool, inputs: Sequence[str] | None) -> str:
    lines = [
        f"# fuser-mlir {version()}, Python {platform.python_version()}",
        f"# xdsl {metadata.version('xdsl')}, numpy {np.__version__}",
        *(["import torch"] if inputs else []),
        "from fuser_mlir import DataType, FusionDefinition\n\n",
        function + "\n",
        f"with FusionDefinition({'' if approximate else 'approximate=False'}) as fd:",
        f"    {_FUNCTION}(fd)",
    ]
    if inputs is not None:
        lines += [
            "",
            "inputs = [",
            *(f"    {expression}," for expression in inputs),
            "]",
            "fd.execute(inputs)",
        ]
    return "\n".join(lines) + "\n"


def _function(body: Sequence[str]) -> str:
    head = f"def {_FUNCTION}(fd: FusionDefinition) -> None:\n"
    return head + "".join(f"    {line}\n" for line in body or ["pass"])


class _Transcript:
    def __init__(self, calls: Sequence[BuilderCall]) -> None:
        self._names: dict[Val, str] = {}
        self._count = 0
        self.lines = [self._line(c) for c in calls if c.name in _METHODS or c.name in ops.__all__]

    def _line(self, call: BuilderCall) -> str:
        is_method = call.name in _METHODS
        arguments = [self._spell(value) for value in call.args[is_method:]]
        arguments += [f"{name}={self._spell(value)}" for name, value in call.kwargs.items()]
        line = f"fd.{'' if is_method else 'ops.'}{call.name}({', '.join(arguments)})"
        return line if call.result is None else f"{self._bind(call.result)} = {line}"

    def _bind(self, result: Any) -> str:
        if isinstance(result, list | tuple):
            names = ", ".join(map(self._bind, result))
            return names if len(result) > 1 else f"[{names}]"
        if not isinstance(result, Val):
            return "_"
        self._names[result] = f"{'T' if result.is_tensor() else 'S'}{self._count}"
        self._count += 1
        return self._names[result]

    def _spell(self, value: Any) -> str:
        if isinstance(value, Val) and value in self._names:
            return self._names[value]
        if isinstance(value, list | tuple | range):
            return f"[{', '.join(map(self._spell, value))}]"
        return repr(value) if value is None or isinstance(value, DataType) else _number(value)


def _number(value: Any) -> str:
    """Spells a number exactly, with Python's builtins alone."""
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, complex):
        return f"complex({_number(number.real)}, {_number(number.imag)})"
    if isinstance(number, float):
        return repr(float(number)) if math.isfinite(number) else f'float("{float(number)}")'
    return repr(number if isinstance(number, bool) else int(operator.index(number)))


def _random_like(value: Any) -> str:
    array, number = describe_input(value)
    if array is None:
        return _number(number)
    dtype, span = f"torch.{array.dtype.numpy.name}", span_of(array.shape, array.strides)
    if array.dtype.category >= Category.FLOAT:
        memory = f"torch.randn({span}{f', dtype={dtype}' if array.dtype.is_complex else ''})"
    else:  # within the values seen, which may be indices
        seen = to_numpy(value)
        low, high = (
            min(int(x), (1 << 63) - 2) for x in ((seen.min(), seen.max()) if span else (0, 0))
        )
        memory = f"torch.randint({low}, {high + 1}, ({span},))"
    device = "cpu" if array.cuda_device is None else f"cuda:{array.cuda_device}"
    memory += f'.to("{device}", {dtype})'
    if array.dtype.library_name != array.dtype.numpy.name:
        memory += f".view(torch.{array.dtype.library_name})"
    return f"{memory}.as_strided({tuple(array.shape)}, {tuple(array.strides)})"
