"""Checks a workload's outputs, element by element, against its formula in float64.

A program has no formula, so its outputs are checked against eager mode's.
"""

from collections.abc import Sequence
from typing import Any

import torch

from benchmarks.namespaces import FLOAT64, TORCH
from benchmarks.workloads import Workload

TOLERANCE = {torch.bfloat16: 4e-2, torch.float16: 5e-3, torch.float32: 1e-4}
PROGRAM_TOLERANCE = 0.05


def as_tensors(outputs: Any) -> list[torch.Tensor]:
    listed = outputs if isinstance(outputs, tuple | list) else [outputs]
    return [output if torch.is_tensor(output) else torch.from_dlpack(output) for output in listed]


def check(outputs: Sequence[torch.Tensor], workload: Workload, inputs: Sequence[Any]) -> None:
    """The error of each element is taken relative to its value plus the typical magnitude."""
    dtypes = [declared.dtype for declared in as_tensors(workload.formula(TORCH, *inputs))]
    exact = as_tensors(workload.formula(FLOAT64, *inputs))
    for got, want, dtype in zip(outputs, exact, dtypes, strict=True):
        assert (got.shape, got.dtype) == (want.shape, dtype), "wrong shape or dtype"
        typical = torch.linalg.vector_norm(want) / want.numel() ** 0.5
        worst = (got - want).abs_().div_(want.abs().add_(typical)).max()
        assert worst <= TOLERANCE[dtype], f"an element is off by {worst:.1e}"


def check_against_eager(outputs: Sequence[torch.Tensor], eager: Sequence[torch.Tensor]) -> None:
    """Compares by norm, because a tie or a rounding may change single elements altogether."""
    for got, want in zip(outputs, eager, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), "wrong shape or dtype"
        error = (got.float() - want.float()).norm() / want.float().norm()
        assert error <= PROGRAM_TOLERANCE, f"an output is off by {error:.1e} in norm"
