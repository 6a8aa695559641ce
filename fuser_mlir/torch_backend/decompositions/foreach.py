"""Takes the `_foreach_*` ops of optimizers apart, so that a parameter's whole update is fused."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fuser_mlir.torch_backend.nodes import aten

_SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt
    sub tan tanh trunc
""".split()

_OPS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME},
    "addcdiv": lambda a, b, c, value=1: torch.addcdiv(a, b, c, value=value),
    "addcmul": lambda a, b, c, value=1: torch.addcmul(a, b, c, value=value),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _per_tensor(op: Callable[..., Tensor], *args: Any, **kwargs: Any) -> list[Tensor]:
    """Applies an op to each row of its lists. An argument that is no list goes to every call."""
    count = next(len(argument) for argument in args if isinstance(argument, Sequence))
    lists = [
        argument if isinstance(argument, Sequence) else [argument] * count for argument in args
    ]
    return [op(*row, **kwargs) for row in zip(*lists, strict=True)]


def _overloads(name: str) -> list[Any]:
    """Returns the functional overloads, but for those that read factors from a host tensor."""
    packet = getattr(aten, f"_foreach_{name}")
    names = set(packet.overloads()) - ({"Tensor"} if name.startswith("addc") else set())
    overloads = [getattr(packet, overload) for overload in sorted(names)]
    return [op for op in overloads if not op._schema.is_mutable]


PER_TENSOR: dict[Any, Callable[..., Any]] = {
    overload: partial(_per_tensor, op) for name, op in _OPS.items() for overload in _overloads(name)
}
