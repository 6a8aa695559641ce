"""Readies a scheduled segment for lowering, and divides its stages among launches."""

from dataclasses import replace

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.analysis.stages import Stage, find_stages
from fuser_mlir.dialects.fuser import ReduceOp, describe, domain_of, set_domain
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.domain.axes.iter_domain import IterType
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES, MemoryType
from fuser_mlir.domain.axes.verify import verify_domain
from fuser_mlir.rewrites import schedule
from fuser_mlir.rewrites.patterns import erase_dead_ops


def checked_stages(function: FuncOp) -> list[Stage]:
    """The stages, after the copies that the lowering relies on have been added."""
    erase_dead_ops(function)
    fusion = Fusion.of(function)
    for op in fusion.ops:
        domain = domain_of(op.result)
        for axis in domain.logical:
            if axis.kind is IterType.SYMBOLIC:
                raise schedule_error(op.result, f"axis {axis} is symbolic: run concretize first")
        if not set(domain.parallel.values()).isdisjoint(DEVICE_TYPES):
            raise schedule_error(op.result, "a kernel cannot have an axis across devices")
        if op.domain is not None:
            with blame(op.result):
                verify_domain(domain)
        outputs = [result for result in op.results if result in fusion.outputs]
        if outputs and domain.memory in (MemoryType.LOCAL, MemoryType.SHARED):
            problem = f"an output cannot be in {domain.memory.value} memory: use cache_before"
            raise schedule_error(op.result, problem)
        if isinstance(op, ReduceOp) and domain.memory not in (None, MemoryType.LOCAL):
            schedule.cache_before(op.result)  # accumulate in registers
        elif isinstance(op, ReduceOp) or (domain.inline and fusion.uses(op.result)):
            for output in outputs:  # consumers read registers, not what went to global memory
                copy = schedule.cache_fork(output)
                set_domain(copy, replace(domain_of(copy), memory=None))
    return find_stages(Fusion.of(function))


def partition(stages: list[Stage]) -> list[list[Stage]]:
    """The stages of each launch. What reads a workspace runs in a later launch than its writer."""
    launch: dict[Stage, int] = {}
    for stage in stages:
        earliest = (launch[p] + _is_workspace(p) for p, _ in stage.producers)
        launch[stage] = max(earliest, default=0)
    for stage in reversed(stages):  # anything else moves to the launch of its readers
        readers = {launch[consumer] for consumer, _ in stage.consumers}
        if _is_workspace(stage):
            if stage.domain.inline:
                raise schedule_error(stage.op.result, "a workspace cannot be inlined")
        elif len(readers) > 1:
            names = " and ".join(dict.fromkeys(describe(c.op.result) for c, _ in stage.consumers))
            raise schedule_error(stage.op.result, f"{names} read it in different launches")
        elif readers:
            launch[stage] = readers.pop()
    return [[stage for stage in stages if launch[stage] == n] for n in sorted(set(launch.values()))]


def _is_workspace(stage: Stage) -> bool:
    return stage.domain.memory is MemoryType.WORKSPACE
