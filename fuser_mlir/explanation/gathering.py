"""Compiles a fusion anew while watching the passes, and gathers what they decide.

A cached plan remembers none of this. The passes depend on nothing but the module, the device, the
sizes and the plan's hints, so they arrive at the plan that the executor runs.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis import traffic
from fuser_mlir.analysis.labels import fusion_name, telling_labels
from fuser_mlir.analysis.size_symbols import bound_symbols
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import UpdateOp, describe, type_of
from fuser_mlir.dialects.locations import location_of, set_location
from fuser_mlir.dialects.program import (
    device_of,
    functions,
    main_function,
    read_sizes,
)
from fuser_mlir.errors import Location
from fuser_mlir.explanation.boundaries import Segmentation
from fuser_mlir.explanation.choices import Choice, choice_on
from fuser_mlir.explanation.records import Boundary, KernelReport, Segment, Tensor
from fuser_mlir.explanation.result import Explanation
from fuser_mlir.explanation.sources import name_inputs, name_tensors, source_lines
from fuser_mlir.pipeline import watching_passes
from fuser_mlir.runtime.backends.gpu import GpuBackend
from fuser_mlir.runtime.execution.executor import Call, Executor
from fuser_mlir.runtime.plans.batching import batch_launches
from fuser_mlir.runtime.plans.plan import Communicate, Launch, LaunchBatch, LibraryCall, Plan
from fuser_mlir.runtime.plans.plan_cache import Target, compile_plan
from fuser_mlir.runtime.timing.benchmark import benchmark_launches
from fuser_mlir.scheduling.auto_schedule import ApplyChoicesPass
from fuser_mlir.scheduling.segmentation.extraction import SegmentPass, find_segments
from fuser_mlir.target.device import Device

_Sizes = Mapping[str, int]
_WORK = Launch | LibraryCall | Communicate
_WORK_OPS = host.LaunchOp | host.LibraryOp | host.CollectiveOp


class _Work(NamedTuple):
    step: _WORK
    first_written: list[SSAValue]
    """These are the allocations that no step before it has used."""
    seconds: float | None
    batch: int


class _PassObserver:
    """Records what the passes decide during one compile."""

    unsegmented: ModuleOp
    segments: list[Subgraph]
    """These are parts of `unsegmented`, where they still share their ops and tensors."""
    choices: list[Choice]
    module: ModuleOp

    @contextmanager
    def watch(self, name: str, module: ModuleOp) -> Iterator[None]:
        self.module = module
        if name == SegmentPass.name:
            self.unsegmented = module.clone()
            name_tensors(main_function(self.unsegmented))
            self.segments = find_segments(self.unsegmented)
        elif name == ApplyChoicesPass.name:
            self._ask_schedulers(module)
        yield

    def _ask_schedulers(self, module: ModuleOp) -> None:
        """Records each scheduler's answer for each segment.

        It also stores a call's number as its location, which the ops that replace the call inherit.
        """
        sizes, device = read_sizes(module), device_of(module)
        segments = [f for f in functions(module) if f.sym_visibility is not None]
        answers = {function.sym_name: choice_on(function, sizes, device) for function in segments}
        calls = [op for op in main_function(module).walk() if isinstance(op, host.CallOp)]
        self.choices = [answers[call.callee.root_reference] for call in calls]
        for number, call in enumerate(calls):
            set_location(call, Location("segment", number, 0))


def _lower_with_names(
    executor: Executor, device: Device, sizes: _Sizes, names: Sequence[str]
) -> ModuleOp:
    def name(next_pass: str, module: ModuleOp) -> AbstractContextManager[None]:
        name_inputs(main_function(module), names)
        if next_pass == SegmentPass.name:
            name_tensors(main_function(module))
        return nullcontext()

    with watching_passes(name):
        return executor.lower(device, sizes)


def explain(
    executor: Executor,
    inputs: Sequence[Any],
    device: object = None,
    parameters: object = None,
    names: Sequence[str] = (),
) -> Explanation:
    """Explains one call of an executor.

    `parameters` are those of the scheduler that a script has named, if it has. `names` are those
    of the inputs.
    """
    placement, given = executor.bind(inputs, device)
    backend, observer = placement.backend, _PassObserver()
    lower = partial(_lower_with_names, executor, backend.device, given, names)
    with watching_passes(observer.watch):  # for a GPU in any case: NVRTC tells the registers
        target = Target(backend.device, is_simulated=False)
        plan = compile_plan(target, given, lambda: Plan.of(lower()))
    sizes = plan.accept(given)
    assert sizes is not None
    timings = None
    # Collectives would wait for ranks that may not be asking.
    if isinstance(backend, GpuBackend) and observer.segments and not executor.takes_shards:
        timings = benchmark_launches(executor, Call(placement, plan, sizes), inputs)
    work = _work_by_segment(plan, sizes, observer, timings and timings.seconds)
    if parameters is not None:
        observer.choices = [choice._replace(parameters=parameters) for choice in observer.choices]
    main = main_function(observer.unsegmented)
    returned, whole = main.get_return_op(), Subgraph.of(main)
    assert returned is not None
    return Explanation(
        name=fusion_name(executor.module),
        device=f"{backend.name} (sm_{backend.device.arch})",
        sizes={name: given[name] for name in sorted(bound_symbols(main_function(executor.module)))},
        inputs=tuple(_tensor(value, sizes) for value in main.args),
        outputs=tuple(_tensor(value, sizes) for value in returned.operands),
        segments=tuple(
            _segment(*parts, sizes, backend.device.arch)
            for parts in zip(observer.segments, observer.choices, work, strict=True)
        ),
        boundaries=tuple(_boundaries(observer, sizes)),
        floor_bytes=traffic.floor_bytes(whole, sizes),
        bandwidth=timings and timings.bandwidth,
        lower=lower,
    )


def _work_by_segment(
    plan: Plan, sizes: _Sizes, observer: _PassObserver, seconds: Sequence[float] | None
) -> list[list[_Work]]:
    steps = [step for step in plan.steps if isinstance(step, _WORK)]
    ops = [op for op in main_function(observer.module).walk() if isinstance(op, _WORK_OPS)]
    found: list[list[_Work]] = [[] for _ in observer.segments]
    used: set[SSAValue] = set()
    batches = (s for s in batch_launches(plan, sizes).steps if isinstance(s, LaunchBatch))
    batch_of = {id(launch): len(batch.launches) for batch in batches for launch in batch.launches}
    for step, op, time in zip(steps, ops, seconds or [None] * len(steps), strict=True):
        place = location_of(op)
        assert place is not None
        fresh = [v for v in set(op.operands) - used if isinstance(v.owner, host.AllocOp)]
        found[place.line].append(_Work(step, fresh, time, batch_of.get(id(step), 1)))
        used.update(op.operands)
    return found


def _segment(
    fusion: Subgraph, choice: Choice, work: Sequence[_Work], sizes: _Sizes, arch: int
) -> Segment:
    allocated = [value for item in work for value in item.first_written]
    fresh = [value for value in fusion.outputs if not isinstance(value.owner, UpdateOp)]
    times = [item.seconds for item in work if item.seconds is not None]
    return Segment(
        scheduler=choice.scheduler,
        parameters=choice.settings,
        estimate=choice.estimate,
        rivals=choice.rivals,
        refusals=dict(choice.refusals),
        summary=tuple(telling_labels(fusion.ops)),
        lines=source_lines(fusion.ops),
        reads=tuple(_tensor(v, sizes, n) for v, n in traffic.bytes_read(fusion, sizes).items()),
        writes=tuple(_tensor(value, sizes) for value in fusion.outputs),
        scratch_bytes=max(
            traffic.total_bytes(allocated, sizes) - traffic.total_bytes(fresh, sizes), 0
        ),
        kernels=tuple(
            _kernel(step, time, batch, sizes, arch)
            for step, _, time, batch in work
            if isinstance(step, Launch)
        ),
        calls=tuple(
            step.function if isinstance(step, LibraryCall) else step.communication.kind.value
            for step, *_ in work
            if not isinstance(step, Launch)
        ),
        seconds=sum(times) if times else None,
        products=choice.products,
    )


def _kernel(
    launch: Launch, seconds: float | None, batch: int, sizes: _Sizes, arch: int
) -> KernelReport:
    image, binary = launch.kernel, launch.kernel.compiled(arch)
    return KernelReport(
        name=image.name,
        grid=image.grid_for(sizes),
        block=image.block,
        cluster=image.cluster,
        batch=batch,
        registers=binary.registers,
        local_bytes=binary.spilled_bytes,
        shared_bytes=image.shared_bytes,
        seconds=seconds,
        cuda=image.source,
    )


def _boundaries(observer: _PassObserver, sizes: _Sizes) -> Iterator[Boundary]:
    module = observer.unsegmented
    whole = Subgraph.of(main_function(module))
    segmentation = Segmentation(whole, observer.segments, read_sizes(module), device_of(module))
    for pair in segmentation.pairs():
        tensors = tuple(_tensor(value, sizes) for value in segmentation.crossing.get(pair, ()))
        cause, reason, refusals = segmentation.obstacle(*pair)
        yield Boundary(*pair, tensors, cause, reason, dict(refusals))


def _tensor(value: SSAValue, sizes: _Sizes, count: int | None = None) -> Tensor:
    value_type = type_of(value)
    name = describe(value.owner.target if isinstance(value.owner, UpdateOp) else value)
    shape = tuple(size.evaluate(sizes) for size in value_type.shape)
    count = traffic.stored_bytes(value, sizes) if count is None else count
    return Tensor(name, str(value_type.dtype), shape, count)
