"""Checks the schedule of a segment, and adds the copies that it implies."""

from dataclasses import replace

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    ContractOp,
    LibraryProductOp,
    LineOp,
    ReduceOp,
    TensorOp,
    domain_of,
    set_domain,
)
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.domain.axes.iter_domain import IterType
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES, MemoryType
from fuser_mlir.domain.axes.verify import verify_domain
from fuser_mlir.rewrites import schedule
from fuser_mlir.rewrites.patterns import erase_dead_ops

_IN_REGISTERS = ReduceOp | ContractOp | LineOp


def complete_schedule(segment: FuncOp) -> None:
    erase_dead_ops(segment)
    for op in Subgraph.of(segment).ops:
        if isinstance(op, LibraryProductOp):
            schedule.inline_most([schedule.cache_before(op.result)[0]])
    fusion = Subgraph.of(segment)
    for op in fusion.ops:
        _check(op, fusion)
        _add_implied_copies(op, fusion)


def _check(op: TensorOp, fusion: Subgraph) -> None:
    domain = domain_of(op.result)
    for axis in domain.logical:
        if axis.kind is IterType.SYMBOLIC:
            raise schedule_error(op.result, f"axis {axis} is symbolic: run concretize first")
    if not set(domain.parallel.values()).isdisjoint(DEVICE_TYPES):
        raise schedule_error(op.result, "a kernel cannot have an axis across devices")
    if op.domain is not None:
        with blame(op.result):
            verify_domain(domain)
    if op in fusion.output_ops and domain.memory in (MemoryType.LOCAL, MemoryType.SHARED):
        problem = f"an output cannot be in {domain.memory.value} memory: use cache_before"
        raise schedule_error(op.result, problem)


def _add_implied_copies(op: TensorOp, fusion: Subgraph) -> None:
    """A reduction accumulates in registers, and consumers read those rather than global memory."""
    domain = domain_of(op.result)
    if isinstance(op, _IN_REGISTERS) and domain.memory not in (None, MemoryType.LOCAL):
        schedule.cache_before(op.result)
    elif isinstance(op, _IN_REGISTERS) or (domain.inline and fusion.uses(op.result)):
        for output in (result for result in op.results if result in fusion.outputs):
            copy = schedule.cache_fork(output)
            set_domain(copy, replace(domain_of(copy), memory=None))
