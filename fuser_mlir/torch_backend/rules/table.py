"""The table of rules, and what a rule knows about the node that it translates.

A rule takes a `Site`, then the op's arguments with builder values in place of nodes. A 16-bit float
may come, and may be returned, as the f32 that it has not been rounded from yet.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverloadPacket
from torch.fx import Node

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.values import Val, as_val, size_value
from fuser_mlir.frontend.values.result_types import widened
from fuser_mlir.torch_backend.nodes import example, tensors
from fuser_mlir.torch_backend.symbols import size_expr

DATA_TYPES = {
    torch.float64: DataType.Double,
    torch.float32: DataType.Float,
    torch.float16: DataType.Half,
    torch.bfloat16: DataType.BFloat16,
    torch.int64: DataType.Int,
    torch.int32: DataType.Int32,
    torch.bool: DataType.Bool,
}


class Site(NamedTuple):
    """A node. Its example result holds torch's own verdict on the type and the shape."""

    node: Node

    @property
    def result(self) -> torch.Tensor:
        return tensors(self.node)[0]

    @property
    def dtype(self) -> DataType:
        return DATA_TYPES[self.result.dtype]

    @property
    def math_type(self) -> DataType:
        return widened(self.dtype)

    @property
    def shape(self) -> list[Val]:
        return [size_value(size_expr(size)) for size in self.result.shape]

    def argument(self, position: int) -> Any:
        """An argument as torch sees it."""
        return example(self.node.args[position])

    def promoted(self, *values: Any) -> list[Any]:
        return [ops.cast(value, self.math_type) for value in values]

    def alike(self, *values: Any) -> list[Any]:
        """In one type, which is the result's own unless one of them is not rounded yet."""
        types = {value.dtype() for value in map(as_val, values) if value.is_tensor()}
        common = self.math_type if self.math_type in types else self.dtype
        return [ops.cast(value, common) for value in values]


class Kind(Enum):
    PLAIN = auto()
    DECIDES = auto()  # the last bit of an operand can change the result by a whole step
    COSTLY = auto()  # it is never computed twice
    RANDOM = auto()  # nor is this, and it takes the keywords `seed` and `offset`


class Rule(NamedTuple):
    build: Callable[..., Any]
    kind: Kind


RULES: dict[object, Rule] = {}


def rule(*targets: Any, kind: Kind = Kind.PLAIN) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function for these overloads. A packet stands for all its functional ones."""

    def register(build: Callable[..., Any]) -> Callable[..., Any]:
        for target in targets:
            RULES.update(dict.fromkeys(_overloads(target), Rule(build, kind)))
        return build

    return register


def _overloads(target: Any) -> Sequence[Any]:
    """A packet also holds TorchScript's ops on numbers, which the dispatcher does not know."""
    if not isinstance(target, OpOverloadPacket):
        return [target]
    overloads = [getattr(target, name) for name in target.overloads()]
    functional = [op for op in overloads if not op._schema.is_mutable]
    return [op for op in functional if torch._C._dispatch_has_kernel(op.name())]
