"""Tells what the compiler decided for a call, and why: as plain data, as text and as a page."""

from fuser_mlir.explanation.gathering import explain
from fuser_mlir.explanation.result import Explanation

__all__ = ["Explanation", "explain"]
