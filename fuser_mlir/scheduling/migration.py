"""Migrates stored segments that end in a scan, an argsort or a scatter with no schedule.

Files from the first release have them. Each is expanded and divided again, and its calls become
calls of the parts.
"""

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import ArgsortOp, ScanOp, ScatterOp, domain_of
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import (
    SCHEDULER,
    consult_sizes,
    device_of,
    functions,
    main_function,
    scheduler_of,
)
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.expansion import expand
from fuser_mlir.scheduling.choices import apply_choice, choose
from fuser_mlir.scheduling.segmentation.extraction import outline
from fuser_mlir.scheduling.segmentation.segmenter import segment


def migrate_segments(module: ModuleOp) -> None:
    main = main_function(module)
    for function in [f for f in functions(module) if f is not main and _is_outdated(f)]:
        function.attributes.pop(SCHEDULER, None)
        with consult_sizes(module) as sizes:
            expand(function, sizes, device := device_of(module))
            _ask_for_missing_sizes(function, sizes)
            for part in outline(function, segment(Subgraph.of(function), sizes, device), sizes):
                choose(part, sizes, device)
                apply_choice(part, sizes, device)
        for call in list(ops_within(main, (host.CallOp,))):
            if call.callee == SymbolRefAttr(function.sym_name):
                _inline(function, call)
        Rewriter.erase_op(function)


def _ask_for_missing_sizes(function: FuncOp, sizes: Sizes) -> None:
    """An argsort outlasts the expansion only if the example lacks a size, which this names."""
    for op in ops_within(function, (ArgsortOp,)):
        with blame(op):
            for size in (*op.operand_type().shape, *op.type.shape):
                sizes.fix(size)


def _is_outdated(function: FuncOp) -> bool:
    fusion = Subgraph.of(function)
    if scheduler_of(function) in ("scan", "sort", "scatter"):
        is_scheduled = any(domain_of(op.result).is_scheduled for op in fusion.ops)
        return bool(fusion.output_ops) and not is_scheduled
    return scheduler_of(function) is None and any(
        isinstance(op, ArgsortOp | ScatterOp)
        or (isinstance(op, ScanOp) and op.type.dtype.is_reduced_float)
        for op in fusion.output_ops
    )


def _inline(function: FuncOp, call: host.CallOp) -> None:
    values: dict[SSAValue, SSAValue] = dict(zip(function.args, call.operands, strict=True))
    *steps, returned = function.body.block.ops
    Rewriter.insert_op([step.clone(values) for step in steps], InsertPoint.before(call))
    Rewriter.replace_op(call, [], [values[value] for value in returned.operands])
