"""Implements `torch.compile(model, backend="fuser_mlir")`. Importing this package imports torch."""

try:
    from torch import __version__ as _version
except ImportError as error:
    raise ImportError(f"the backend fuser_mlir needs PyTorch 2.11 or later: {error}") from error
if [int(part) for part in _version.split(".")[:2]] < [2, 11]:
    raise ImportError(f"the backend fuser_mlir needs PyTorch 2.11 or later, not {_version}")

from fuser_mlir.torch_backend.compiler import backend
from fuser_mlir.torch_backend.report import Report

__all__ = ["Report", "backend"]
