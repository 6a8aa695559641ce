"""A GPU fusion compiler: nvFuser's model, rebuilt as xDSL dialects."""

from fuser_mlir.errors import FuserError, ScheduleError
from fuser_mlir.frontend import multidevice, ops
from fuser_mlir.frontend.compat.operators import install_operators
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.definition import FusionDefinition
from fuser_mlir.frontend.descriptors import compute_tensor_descriptor
from fuser_mlir.frontend.dtensors import execute_with_dtensors
from fuser_mlir.frontend.scheduling import idm, schedule
from fuser_mlir.frontend.scheduling.enums import (
    CacheOp,
    IdMappingMode,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
)
from fuser_mlir.frontend.scheduling.handles import BroadcastOp, Expr, ReshapeOp, SqueezeOp
from fuser_mlir.frontend.scheduling.iter_domain import IterDomain, Merge, Split, TensorDomain
from fuser_mlir.frontend.scheduling.kernel_executor import KernelExecutor
from fuser_mlir.frontend.scheduling.parameters import (
    CompileParams,
    HeuristicParams,
    LaunchParams,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
)
from fuser_mlir.frontend.values import TensorView, Val

__version__ = "0.1.0"

install_operators()

__all__ = [
    "BroadcastOp",
    "CacheOp",
    "CompileParams",
    "DataType",
    "Expr",
    "FuserError",
    "FusionDefinition",
    "HeuristicParams",
    "IdMappingMode",
    "IterDomain",
    "KernelExecutor",
    "LaunchParams",
    "LoadStoreOpType",
    "MemoryType",
    "Merge",
    "ParallelType",
    "PointwiseParams",
    "ReductionParams",
    "ReshapeOp",
    "ScheduleError",
    "SchedulerType",
    "Split",
    "SqueezeOp",
    "TensorDomain",
    "TensorView",
    "Val",
    "compute_tensor_descriptor",
    "execute_with_dtensors",
    "idm",
    "multidevice",
    "ops",
    "schedule",
]
