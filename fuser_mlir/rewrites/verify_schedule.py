"""Checks the rules of a schedule that involve several tensors. The verifier checks the others."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.equal_extents import equal_extents
from fuser_mlir.analysis.loop_nest import NestBuilder
from fuser_mlir.analysis.stages import Stage, find_stages
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import AccumulatingOp, describe, domain_of
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.dialects.program import functions
from fuser_mlir.domain.axes.tensor_domain import MemoryType, TensorDomain


def verify_schedule(function: FuncOp) -> None:
    """Extents that only the launch can compare count as equal."""
    fusion = Subgraph.of(function)
    domains = [domain_of(op.result) for op in fusion.ops if op.domain is not None]
    if not any(domain.inline or _is_circular(domain) for domain in domains):
        return
    stages, extents = find_stages(fusion), equal_extents(fusion)
    for stage in stages:
        if _is_circular(stage.domain) and (problem := _circular_buffer_problem(stage, fusion)):
            raise schedule_error(stage.op.result, f"cannot be circular buffered: {problem}")
    NestBuilder(stages, lambda a, b: not (a - b).substitute(extents).constant).build()


def _is_circular(domain: TensorDomain) -> bool:
    return domain.buffers > 1 or domain.specialized


def _circular_buffer_problem(stage: Stage, fusion: Subgraph) -> str | None:
    domain = stage.domain
    if domain.specialized and not (domain.is_bulk_copy and domain.memory is MemoryType.SHARED):
        return "a producer warp makes only bulk copies to shared memory"
    if not stage.feeds_bulk_copy and isinstance(stage.op, AccumulatingOp):
        return "it accumulates, so buffer a cache of it"
    if stage.op in fusion.output_ops or domain.memory in (MemoryType.GLOBAL, MemoryType.WORKSPACE):
        return "it is in global memory"
    if not domain.specialized and all(a in domain.parallel for a in domain.loop[: domain.inline]):
        return f"no serial axis of {domain.show(domain.loop)} lies within its inline position"
    serial = [
        n for n, axis in enumerate(domain.loop[: domain.inline]) if axis not in domain.parallel
    ]
    if serial and not stage.feeds_bulk_copy and (other := _fixed_producer(stage, serial[-1])):
        return (
            f"its fetch cannot take along {describe(other.op.result)}, which is computed in the "
            f"loop over axis {serial[-1]}: inline that less far, or keep it in registers for this "
            "tensor alone"
        )
    return None


def _fixed_producer(stage: Stage, position: int) -> Stage | None:
    """Returns a producer in the loop at a position, which cannot move to an earlier iteration."""
    for producer in (p for p, _ in stage.producers if p.domain.inline > position):
        if (
            isinstance(producer.op, AccumulatingOp)
            or producer.domain.memory not in (None, MemoryType.LOCAL)
            or producer.domain.buffers > 1
            or any(consumer is not stage for consumer, _ in producer.consumers)
        ):
            return producer
        if fixed := _fixed_producer(producer, position):
            return fixed
    return None


@dataclass(frozen=True)
class VerifySchedulePass(ModulePass):
    """Refuse inline positions and circular buffers that no loop nest can realize."""

    name = "verify-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            verify_schedule(function)
