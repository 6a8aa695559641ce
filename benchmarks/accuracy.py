"""Checks a workload's outputs, element by element, against its formula in float64."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks.workloads import Workload

TOLERANCE = {torch.bfloat16: 4e-2, torch.float32: 1e-4}

_SAME_NAME = "sum cat exp log tanh rsqrt sigmoid relu reciprocal reshape permute".split()
FLOAT64 = SimpleNamespace(
    f32=torch.Tensor.double,
    bf16=lambda x: x,
    max=torch.amax,
    var_mean=lambda x, dims: torch.var_mean(x, dims, correction=0, keepdim=True),
    slice_last=lambda x, start, stop: x[..., start:stop],
    take_along_axis=torch.take_along_dim,
    index_select=lambda x, index, dim: x.index_select(dim, index),
    **{name: getattr(torch, name) for name in _SAME_NAME},
)
_DECLARED = SimpleNamespace(
    **vars(FLOAT64) | {"f32": torch.Tensor.float, "bf16": torch.Tensor.bfloat16}
)


def as_tensors(outputs: Any) -> list[torch.Tensor]:
    listed = outputs if isinstance(outputs, tuple | list) else [outputs]
    return [each if torch.is_tensor(each) else torch.from_dlpack(each) for each in listed]


def check(outputs: Sequence[torch.Tensor], workload: Workload, inputs: Sequence[Any]) -> None:
    """The error of each element is taken relative to its value plus the typical magnitude."""
    exact = as_tensors(workload.formula(FLOAT64, *inputs))
    declared = as_tensors(workload.formula(_DECLARED, *(x.to("meta") for x in inputs)))
    for got, want, like in zip(outputs, exact, declared, strict=True):
        assert (got.shape, got.dtype) == (like.shape, like.dtype), "wrong shape or dtype"
        worst = ((got - want).abs() / (want.abs() + want.square().mean().sqrt())).max()
        assert worst <= TOLERANCE[got.dtype], f"an element is off by {worst:.1e}"
