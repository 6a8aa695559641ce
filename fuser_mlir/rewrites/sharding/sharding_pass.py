"""Defines how the passes on a fusion with sharded tensors run."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.shardings import is_multi_device
from fuser_mlir.dialects.program import consult_sizes, main_function
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.patterns import erase_dead_ops


@dataclass(frozen=True)
class ShardingPass(ModulePass):
    """Such a pass does nothing to a fusion that runs on one device."""

    def rewrite(self, function: FuncOp, sizes: Sizes) -> None:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_multi_device(function := main_function(op)):
            erase_dead_ops(function)
            with consult_sizes(op) as sizes:
                self.rewrite(function, sizes)
            erase_dead_ops(function)
            function.update_function_type()
