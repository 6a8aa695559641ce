"""Translates each ATen op into the builder's ops. Importing a module fills the table of rules."""

from fuser_mlir.torch_backend.rules import (  # noqa: F401
    complex_numbers,
    conversions,
    division,
    factories,
    indexing,
    movement,
    ordering,
    partial_writes,
    pointwise,
    products,
    random,
    reductions,
    scatters,
    special,
    special_products,
    windows,
)
from fuser_mlir.torch_backend.rules.table import RULES, CallSite, RuleKind

__all__ = ["RULES", "CallSite", "RuleKind"]
