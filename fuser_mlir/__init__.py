"""A GPU fusion compiler: nvFuser's model, rebuilt as xDSL dialects."""

from fuser_mlir.errors import FuserError, ScheduleError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.definition import FusionDefinition
from fuser_mlir.frontend.descriptors import compute_tensor_descriptor
from fuser_mlir.frontend.scheduling.enums import CacheOp, LoadStoreOpType, MemoryType, ParallelType
from fuser_mlir.frontend.scheduling.handles import BroadcastOp, Expr, ReshapeOp, SqueezeOp
from fuser_mlir.frontend.scheduling.iter_domain import IterDomain, Merge, Split, TensorDomain
from fuser_mlir.frontend.values import TensorView, Val

__version__ = "0.1.0"

__all__ = [
    "BroadcastOp",
    "CacheOp",
    "DataType",
    "Expr",
    "FuserError",
    "FusionDefinition",
    "IterDomain",
    "LoadStoreOpType",
    "MemoryType",
    "Merge",
    "ParallelType",
    "ReshapeOp",
    "ScheduleError",
    "Split",
    "SqueezeOp",
    "TensorDomain",
    "TensorView",
    "Val",
    "compute_tensor_descriptor",
    "ops",
]
