"""`fd.sched` has the primitives that work on many tensors, and runs a scheduler by its name.

An empty selection means every tensor.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES
from fuser_mlir.errors import ScheduleError
from fuser_mlir.frontend import enums
from fuser_mlir.frontend.enums import ParallelType
from fuser_mlir.frontend.fusion import graph as public
from fuser_mlir.frontend.fusion.parameters import (
    HeuristicParams,
    PointwiseParams,
    ReductionParams,
    SchedulerType,
)
from fuser_mlir.frontend.fusion.single_kernel import WholeFusionExecutor, refusal_error
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import TensorView, as_tensor
from fuser_mlir.frontend.values.handles import Handles
from fuser_mlir.rewrites import schedule as primitives
from fuser_mlir.scheduling.common.scheduler import Refusal

__all__ = [
    "bounded_transform_backward",
    "can_schedule",
    "compute_heuristics",
    "find_compatible_schedulers",
    "inline_at",
    "inline_most",
    "parallelize_like",
    "schedule",
    "self_replay",
    "transform_like",
    "warp_specialize",
]

Tensors = Collection[TensorView]

_PARAMETER_CLASSES: dict[SchedulerType, type[HeuristicParams]] = {
    SchedulerType.pointwise: PointwiseParams,
    SchedulerType.reduction: ReductionParams,
    SchedulerType.inner_persistent: ReductionParams,
    SchedulerType.outer_persistent: ReductionParams,
    SchedulerType.inner_outer_persistent: ReductionParams,
}


@reports_errors
def transform_like(reference_tv: TensorView, selected_tensors: Tensors = ()) -> None:
    """Replays the reference's loop transforms on the others."""
    primitives.transform_like(_value(reference_tv), _values(selected_tensors))


@reports_errors
def self_replay(source: TensorView, target: TensorView) -> None:
    """Gives the target the source's loop and allocation domains. Their axes pair up in order.

    It also copies the parallel types, the contiguity and the device mesh. If one tensor has more
    logical axes than the other, its reduction axes are left out of the pairing.
    """
    primitives.self_replay(_value(source), _value(target))


@reports_errors
def parallelize_like(
    reference_tv: TensorView,
    pos: int = -1,
    selected_tensors: Tensors = (),
    selected_parallel_types: Collection[ParallelType] = (),
    propagate_padding: bool = True,
) -> None:
    """Copies the parallel types of the first `pos` axes. No axis has padding to propagate."""
    kinds = list(map(enums.parallel_type, selected_parallel_types))
    primitives.parallelize_like(
        _value(reference_tv), _values(selected_tensors), operator.index(pos), kinds
    )


@reports_errors
def inline_most(selected_tensors: Tensors = ()) -> None:
    """Shares loops with consumers as deeply as is legal.

    Inlining stops at a reduction, vector or bulk axis, and at an axis that a consumer does not have
    in that position. It also stops where a thread axis would be bound twice, or where a value is
    needed again after a reduction.
    """
    primitives.inline_most(_values(selected_tensors or _tensors_with_axes()))


@reports_errors
def inline_at(
    reference_tv: TensorView,
    pos: int = -1,
    best_effort: bool = False,
    selected_tensors: Tensors = (),
) -> None:
    """Shares the loops that match the reference's first `pos`; with `best_effort`, those it can."""
    primitives.inline_at(
        _value(reference_tv), operator.index(pos), best_effort, _values(selected_tensors)
    )


@reports_errors
def bounded_transform_backward(
    from_: TensorView, /, pos: int, to: Tensors, propagate_parallel_type: bool = False
) -> None:
    """Replays the first `pos` axes on the producers that lie between a tensor and those in `to`."""
    reference, position = _value(from_), operator.index(pos)
    if between := primitives.producers_up_to(reference, _values(to)):
        primitives.transform_like(reference, between, position)
        if propagate_parallel_type:
            primitives.parallelize_like(reference, between, position)


@reports_errors
def warp_specialize(
    tv: TensorView,
    number_of_stages: int,
    prefetch_distance: int,
    parallel_type: ParallelType,
    num_registers: tuple[int, int] | None = None,
) -> None:
    """Makes a bulk copy's cache a circular buffer that an extra warp keeps full.

    The producer always runs as far ahead as the buffer allows, and the compiler chooses where its
    warp lies and how the registers are divided. So the last three arguments change nothing.

    The block gains a warpgroup, one thread of which fetches. It runs ahead across the loops around
    the buffer, so a block that takes many tiles in turn never waits at the start of one. The block
    needs a multiple of 128 threads, and must not wait for other blocks.
    """
    stages = operator.index(number_of_stages)
    if not 0 <= operator.index(prefetch_distance) < stages:
        raise ScheduleError(f"the prefetch distance must be from 0 to {stages - 1}")
    if enums.parallel_type(parallel_type) not in THREAD_TYPES:
        raise ScheduleError(f"a producer warp extends a block, so it cannot lie on {parallel_type}")
    primitives.circular_buffer(as_tensor(tv)._editable(), stages, specialized=True)


@reports_errors
def can_schedule(
    fusion: public.Fusion, scheduler_type: SchedulerType, inputs: Sequence[Any]
) -> tuple[bool, str]:
    """Returns whether the scheduler takes the whole fusion for these inputs, and if not, why."""
    choice = WholeFusionExecutor(fusion._recording, scheduler_type).choose(inputs)
    return (False, choice.reason) if isinstance(choice, Refusal) else (True, "")


@reports_errors
def find_compatible_schedulers(fusion: public.Fusion, inputs: Sequence[Any]) -> list[SchedulerType]:
    """Returns the schedulers that accept the whole fusion for these inputs."""
    return [kind for kind in SchedulerType if can_schedule(fusion, kind, inputs)[0]]


@reports_errors
def compute_heuristics(
    fusion: public.Fusion, scheduler_type: SchedulerType, inputs: Sequence[Any]
) -> HeuristicParams:
    """Returns what the scheduler would choose for these inputs."""
    if isinstance(
        choice := WholeFusionExecutor(fusion._recording, scheduler_type).choose(inputs), Refusal
    ):
        raise refusal_error(scheduler_type, choice)
    return _PARAMETER_CLASSES.get(scheduler_type, HeuristicParams)(scheduler_type, choice)


@reports_errors
def schedule(
    fusion: public.Fusion,
    scheduler_type: SchedulerType,
    inputs: Sequence[Any] | None = None,
    heuristic_params: HeuristicParams | None = None,
) -> HeuristicParams:
    """Gives the fusion to a scheduler for `manual_execute`, with inputs or with its parameters.

    The scheduler runs when the kernel is compiled, so the tensors' handles do not show its work.
    """
    given = heuristic_params if inputs is None else inputs
    if given is None or not (inputs is None or heuristic_params is None):
        raise TypeError("schedule takes either inputs or heuristic_params")
    if not isinstance(given, HeuristicParams):
        given = compute_heuristics(fusion, scheduler_type, given)
    if given.scheduler_type is not scheduler_type:
        raise ScheduleError(f"the parameters are the {given.scheduler_type.name} scheduler's")
    fusion._recording.heuristics = given
    return given


def _tensors_with_axes() -> list[TensorView]:
    """Returns the tensors of the open definition that have axes, inputs first."""
    block = current().function.body.block
    values = (*block.args, *(r for op in Subgraph.of(current().function).ops for r in op.results))
    views = map(Handles.of(block).view, values)
    return [view for view in views if view.is_tensor() and view.get_logical_domain()]


def _value(tensor: TensorView) -> SSAValue:
    return as_tensor(tensor)._editable()


def _values(selected: Iterable[TensorView]) -> list[SSAValue]:
    return list(map(_value, selected))
