"""Expresses the ops that no single kernel can compute, or compute well, by ops that kernels can.

What comes out is ordinary tensor IR, so its parts fuse with their neighbours like any others.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.analysis.scaled_blocks import adds_blocks
from fuser_mlir.dialects.fuser import ArgsortOp, ReduceOp, ScanOp, ScatterOp, SortOp, TensorOp
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.program import consult_sizes, device_of, main_function, scheduler_of
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.expansion.argsorts import expand_argsort, expand_sort
from fuser_mlir.rewrites.expansion.reductions import expand_reduction
from fuser_mlir.rewrites.expansion.scans import expand_scan
from fuser_mlir.rewrites.expansion.scatters import expand_scatter
from fuser_mlir.rewrites.expansion.tensors import Tensors
from fuser_mlir.rewrites.isolate_updates import isolate_updates
from fuser_mlir.rewrites.patterns import Rewrite, apply_rules
from fuser_mlir.target.device import Device

_EXPANSIONS: dict[type[TensorOp], Callable[..., list[SSAValue] | None]] = {
    ReduceOp: expand_reduction,
    ScanOp: expand_scan,
    ArgsortOp: expand_argsort,
    SortOp: expand_sort,
    ScatterOp: expand_scatter,
}


def expand(function: FuncOp, sizes: Sizes, device: Device) -> None:
    """An op stays as it is if the example lacks its sizes, but for a scatter, which needs none."""

    def rule(op: TensorOp, rewrite: Rewrite) -> list[SSAValue] | None:
        if type(op) not in _EXPANSIONS or 0 in op.type.shape or adds_blocks(op):
            return None
        shapes = (op.type.shape, *(op.operand_type(i).shape for i in range(len(op.operands))))
        is_known = all(sizes.knows(size) for shape in shapes for size in shape)
        if not is_known and not isinstance(op, ScatterOp):
            return None
        tensors = Tensors(rewrite, sizes, device)
        if (results := _EXPANSIONS[type(op)](op, tensors)) is None:
            return None
        return list(map(tensors.like, results, op.results))

    if any(ops_within(function, tuple(_EXPANSIONS))) and apply_rules(function, [rule]):
        isolate_updates(function)  # an op that kept a read in an earlier kernel may be gone


@dataclass(frozen=True)
class ExpandOpsPass(ModulePass):
    """Express argsorts, scatters, long scans and misaligned reductions by ops that suit kernels.

    A large reduction that could not be read in whole vectors is divided in two. `segment` does all
    this too, if it is still to do.
    """

    name = "expand-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if scheduler_of(main := main_function(op)) is None:
            with consult_sizes(op) as sizes:
                expand(main, sizes, device_of(op))
