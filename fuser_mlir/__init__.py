"""A GPU fusion compiler: nvFuser's model, rebuilt as xDSL dialects."""

from fuser_mlir import multidevice, pytorch_utils
from fuser_mlir.errors import FuserError, ScheduleError
from fuser_mlir.explanation import Explanation
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.caches import LRUCache, LruFusionCache
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.definition import FusionDefinition
from fuser_mlir.frontend.descriptors import compute_tensor_descriptor
from fuser_mlir.frontend.dtensors import execute_with_dtensors
from fuser_mlir.frontend.executor_cache import FusionExecutorCache
from fuser_mlir.frontend.fusion import Fusion, FusionGuard
from fuser_mlir.frontend.profiler import PythonProfiler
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
    MatmulParams,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
)
from fuser_mlir.frontend.tracing.jit import jit
from fuser_mlir.frontend.values import TensorView, Val
from fuser_mlir.frontend.version import version
from fuser_mlir.multidevice import CommunicatorBackend

__version__ = version()

__all__ = [
    "BroadcastOp",
    "CacheOp",
    "CommunicatorBackend",
    "CompileParams",
    "DataType",
    "Explanation",
    "Expr",
    "FuserError",
    "Fusion",
    "FusionDefinition",
    "FusionExecutorCache",
    "FusionGuard",
    "HeuristicParams",
    "IdMappingMode",
    "IterDomain",
    "KernelExecutor",
    "LRUCache",
    "LaunchParams",
    "LoadStoreOpType",
    "LruFusionCache",
    "MatmulParams",
    "MemoryType",
    "Merge",
    "ParallelType",
    "PointwiseParams",
    "PythonProfiler",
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
    "jit",
    "multidevice",
    "ops",
    "pytorch_utils",
    "schedule",
    "version",
]
