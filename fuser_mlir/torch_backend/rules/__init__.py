"""What each ATen op means in the builder's ops. Importing a module fills the table."""

from fuser_mlir.torch_backend.rules import (  # noqa: F401
    division,
    factories,
    indexing,
    movement,
    overlays,
    pointwise,
    random,
    reductions,
    special,
)
from fuser_mlir.torch_backend.rules.table import DATA_TYPES, RULES, Kind, Site

__all__ = ["DATA_TYPES", "RULES", "Kind", "Site"]
