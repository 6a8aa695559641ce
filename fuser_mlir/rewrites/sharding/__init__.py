"""These passes, one to a file, turn a fusion with sharded tensors into that of one device.

All but the last work on global tensors with DID splits. After the last no tensor has a device axis,
so the other rewrites, the schedulers and the lowering see an ordinary fusion of the local size.
"""

from xdsl.passes import ModulePass

from fuser_mlir.rewrites.sharding.decompose import DecomposeReshardingsPass
from fuser_mlir.rewrites.sharding.finalize import FinalizeMultideviceDomainsPass
from fuser_mlir.rewrites.sharding.localize import LocalizePass
from fuser_mlir.rewrites.sharding.propagate import PropagateShardingsPass
from fuser_mlir.rewrites.sharding.reorder_axes import ReorderShardedAxesPass

GLOBAL_PASSES: list[type[ModulePass]] = [
    PropagateShardingsPass,
    DecomposeReshardingsPass,
    ReorderShardedAxesPass,
    FinalizeMultideviceDomainsPass,
]

__all__ = ["GLOBAL_PASSES", "LocalizePass"]
