"""Decides whether plain `execute` follows a manual schedule or leaves the fusion to the schedulers.

A schedule that uses no threads would run the whole fusion on one, and no schedule can end a kernel
at a `segment_set`. `execute` sets such schedules aside, while `manual_execute` runs any.
"""

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import SegmentSetOp, domain_of, set_domain
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.program import SCHEDULER, main_function, scheduler_of
from fuser_mlir.dialects.sched import SchedOp
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, TensorDomain
from fuser_mlir.domain.devices.sharding import sharding_of, with_sharding, without_sharding
from fuser_mlir.pipeline import run_passes
from fuser_mlir.rewrites.apply_schedule import ApplySchedulePass


def module_to_execute(module: ModuleOp) -> ModuleOp:
    """Returns a copy of the module, with its manual schedule only if `execute` follows that."""
    module = module.clone()
    function = main_function(module)
    if scheduler_of(function) is not None:
        return module
    if ops_within(function, SchedOp):
        run_passes(module, [ApplySchedulePass()])
    fusion = Subgraph.of(function)
    domains = {op: domain_of(op.result) for op in fusion.ops if op.domain is not None}
    is_parallel = any(k in LAUNCH_TYPES for d in domains.values() for k in d.parallel.values())
    if is_parallel and not any(isinstance(op, SegmentSetOp) for op in fusion.ops):
        return module
    function.attributes.pop(SCHEDULER, None)
    for op, domain in domains.items():
        if without_sharding(domain).is_scheduled:
            set_domain(op.result, _unscheduled(domain, op in fusion.output_ops))
    return module


def _unscheduled(domain: TensorDomain, is_output: bool) -> TensorDomain:
    """Drops a schedule but for what a caller can observe: the sharding, and an output's layout."""
    local = without_sharding(domain)
    plain = replace(TensorDomain.of(local.logical), root=local.root)
    if is_output:
        plain = replace(plain, allocation=local.allocation, contiguity=local.contiguity)
    return with_sharding(plain, sharding) if (sharding := sharding_of(domain)) else plain
