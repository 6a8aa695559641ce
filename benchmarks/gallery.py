"""Defines a training step for each op in `examples/gallery`, whose code is also plain torch."""

import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.programs import Program

FOLDER = Path(__file__).parents[1] / "examples" / "gallery"
OPS: dict[str, Any] = {
    path.stem: runpy.run_path(str(path))[path.stem] for path in sorted(FOLDER.glob("*.py"))
}


def _bf16(*shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(shape) * scale).bfloat16()


_INPUTS: dict[str, Callable[[], Sequence[Tensor]]] = {
    "rms_norm": lambda: [_bf16(16384, 4096), _bf16(4096)],
    "layer_norm": lambda: [_bf16(16384, 4096), _bf16(4096), _bf16(4096)],
    "swiglu": lambda: [_bf16(8192, 22016)],
    "rope": lambda: [_bf16(4, 32, 2048, 128), torch.rand(2048, 64), torch.rand(2048, 64)],
    "cross_entropy": lambda: [_bf16(8192, 32000), torch.randint(32000, (8192,))],
    "linear_cross_entropy": lambda: [
        _bf16(8192, 2048),
        _bf16(32000, 2048, scale=0.02),
        torch.randint(32000, (8192,)),
    ],
    "softcap_attention": lambda: [_bf16(2, 16, 2048, 128) for _ in "qkv"],
}
_CONSTANTS = {"rope": (1, 2)}
GALLERY = {
    name: Program(OPS[name].__wrapped__, inputs, trains=True, constants=_CONSTANTS.get(name, ()))
    for name, inputs in _INPUTS.items()
}
