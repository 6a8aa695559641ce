"""Holds the table of rules, and what a rule knows about the node that it translates.

A rule takes a `CallSite`, then the op's arguments with builder values in place of nodes. A 16-bit
float may come, and may be returned, as the f32 that it has not been rounded from yet.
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
from fuser_mlir.frontend.values.result_types import for_math
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.nodes import example, tensors
from fuser_mlir.torch_backend.symbols import size_expr


class CallSite(NamedTuple):
    """Wraps the node that a rule translates. Its example result has torch's type and shape."""

    node: Node

    @property
    def result(self) -> torch.Tensor:
        return tensors(self.node)[0]

    @property
    def dtype(self) -> DataType:
        return DATA_TYPES[self.result.dtype]

    @property
    def math_type(self) -> DataType:
        return for_math(self.dtype)

    @property
    def shape(self) -> list[Val]:
        return [size_value(size_expr(size)) for size in self.result.shape]

    def argument(self, position: int) -> Any:
        """Returns an argument as torch sees it."""
        return example(self.node.args[position])

    def promoted(self, *values: Any) -> list[Any]:
        return [ops.cast(value, self.math_type) for value in values]

    def in_common_type(self, *values: Any) -> list[Any]:
        """Casts values to the result's type, or to its math type if one is not rounded yet."""
        types = {value.dtype() for value in map(as_val, values) if value.is_tensor()}
        common = self.math_type if self.math_type in types else self.dtype
        return [ops.cast(value, common) for value in values]


class RuleKind(Enum):
    PLAIN = auto()
    DISCONTINUOUS = auto()  # the last bit of an operand can change the result by a whole step
    COSTLY = auto()  # it is never computed twice
    RANDOM = auto()  # nor is this, and it takes the keywords `seed` and `offset`


class Rule(NamedTuple):
    build: Callable[..., Any]
    kind: RuleKind


RULES: dict[object, Rule] = {}


def rule(*targets: Any, kind: RuleKind = RuleKind.PLAIN) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function for these overloads. A packet stands for all its functional ones."""

    def register(build: Callable[..., Any]) -> Callable[..., Any]:
        for target in targets:
            RULES.update(dict.fromkeys(_overloads(target), Rule(build, kind)))
        return build

    return register


def _overloads(target: Any) -> Sequence[Any]:
    """Returns the functional overloads of a packet.

    A packet also holds TorchScript's ops on numbers, which the dispatcher does not know.
    """
    if not isinstance(target, OpOverloadPacket):
        return [target]
    overloads = [getattr(target, name) for name in target.overloads()]
    functional = [op for op in overloads if not op._schema.is_mutable]
    return [op for op in functional if torch._C._dispatch_has_kernel(op.name())]
