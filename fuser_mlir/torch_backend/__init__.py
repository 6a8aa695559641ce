"""`torch.compile(model, backend="fuser_mlir")`. Importing this package imports torch."""

from fuser_mlir.torch_backend.compiler import backend
from fuser_mlir.torch_backend.report import Report

__all__ = ["Report", "backend"]
