"""A GPU fusion compiler: nvFuser's model, rebuilt as xDSL dialects."""

from fuser_mlir import multidevice, pytorch_utils
from fuser_mlir.errors import FuserError, ScheduleError
from fuser_mlir.explanation import Explanation
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.builder.caches import LRUCache, LruFusionCache
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.frontend.builder.dtensors import execute_with_dtensors
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.enums import (
    CacheOp,
    IdMappingMode,
    LoadStoreOpType,
    MemoryType,
    ParallelType,
)
from fuser_mlir.frontend.execution.executor_cache import FusionExecutorCache
from fuser_mlir.frontend.execution.kernel_executor import KernelExecutor
from fuser_mlir.frontend.execution.profiler import PythonProfiler
from fuser_mlir.frontend.fusion.graph import Fusion, FusionGuard
from fuser_mlir.frontend.fusion.parameters import (
    CompileParams,
    HeuristicParams,
    LaunchParams,
    MatmulParams,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
)
from fuser_mlir.frontend.ops import stop_gradient
from fuser_mlir.frontend.scheduling import idm, schedule
from fuser_mlir.frontend.tracing.gradients import custom_gradient, grad, value_and_grad
from fuser_mlir.frontend.tracing.jit import jit
from fuser_mlir.frontend.values import TensorView, Val
from fuser_mlir.frontend.values.descriptors import compute_tensor_descriptor
from fuser_mlir.frontend.values.handles import BroadcastOp, Expr, ReshapeOp, SqueezeOp
from fuser_mlir.frontend.values.iter_domain import IterDomain, Merge, Split, TensorDomain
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
    "custom_gradient",
    "execute_with_dtensors",
    "grad",
    "idm",
    "jit",
    "multidevice",
    "ops",
    "pytorch_utils",
    "schedule",
    "stop_gradient",
    "value_and_grad",
    "version",
]
