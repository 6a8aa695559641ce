"""Runs a series of independent fusions as one call, so that equal kernels share a launch.

An optimizer's step has a fusion for each parameter, and each batch norm has one that counts its
batches.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Node

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.execution.interceptors import INTERCEPTORS
from fuser_mlir.runtime.execution.joint import JointExecutor, JointMember
from fuser_mlir.runtime.plans.batching import MIN_BATCH
from fuser_mlir.torch_backend.fused_call import FusedCall, traced_arguments, traced_target
from fuser_mlir.torch_backend.nodes import is_partial_write, is_product, nbytes, storage_of, written
from fuser_mlir.torch_backend.regions import Step
from fuser_mlir.torch_backend.symbols import is_size
from fuser_mlir.torch_backend.translation import Region

_MAX_OUTPUT_BYTES = 4 << 20
"""A joint call holds all its inputs and outputs at once, so larger results do not join one."""

_Entry = tuple[Region, FusedCall]


class JointCall:
    """Runs regions, none of which reads or overwrites what another one writes."""

    def __init__(self, entries: Sequence[_Entry]) -> None:
        regions = [region for region, _ in entries]
        inputs = dict.fromkeys(node for region in regions for node in region.inputs)
        self.region = Region(
            [node for region in regions for node in region.nodes],
            list(inputs),
            [node for region in regions for node in region.outputs],
        )
        self.__name__ = "together"
        positions = {node: position for position, node in enumerate(inputs)}
        self._calls = [(call, [positions[n] for n in region.inputs]) for region, call in entries]
        self._executor = JointExecutor([JointMember(call.executor, at) for call, at in self._calls])

    def __call__(self, *inputs: Any) -> list[torch.Tensor]:
        """Calls the fusions in turn if a profiler watches, or inputs are unlike the traced ones."""
        run = None
        with suppress(FuserError):
            run = None if INTERCEPTORS else self._executor.find_run(inputs)
        if run is not None:
            return run(inputs)
        return [x for call, at in self._calls for x in call(*(inputs[n] for n in at))]

    def compilation(self) -> Callable[[], object]:
        """Returns a job that compiles for the traced sizes and GPU, to run on another thread."""
        arguments, target = traced_arguments(self.region), traced_target(self.region)
        return lambda: self._executor.compile_parts(arguments, target)


def join_calls(
    steps: Sequence[Step], calls: Mapping[int, FusedCall]
) -> tuple[list[Step], dict[int, FusedCall | JointCall]]:
    """Returns the steps with each long enough series of regions as one, and the calls for them."""
    new_steps: list[Step] = []
    new_calls: dict[int, FusedCall | JointCall] = {}
    for series in _series(steps, calls):
        if isinstance(series, Node):
            new_steps.append(series)
            continue
        kinds = Counter(frozenset(node.target for node in region.nodes) for region, _ in series)
        joint = JointCall(series) if max(kinds.values()) >= MIN_BATCH else None
        for region, call in [(joint.region, joint)] if joint else series:
            new_calls[len(new_steps)] = call
            new_steps.append(region)
    return new_steps, new_calls


def _series(steps: Sequence[Step], calls: Mapping[int, FusedCall]) -> Iterator[Node | list[_Entry]]:
    """Yields torch's calls, and between them the longest series of regions that may be joined."""
    series: list[_Entry] = []
    read, changed = set[Node](), set[Node]()
    for position, step in enumerate(steps):
        is_joinable = isinstance(step, Region) and _is_joinable(step, calls[position])
        reads, changes = _accesses(step) if isinstance(step, Region) else (set(), set())
        if series and (
            not is_joinable
            or reads & changed
            or changes & read
            or _kind(step) != _kind(series[0][0])
        ):
            yield series
            series, read, changed = [], set(), set()
        if not isinstance(step, Region):
            yield step
        elif is_joinable:
            series.append((step, calls[position]))
            read |= reads
            changed |= changes
        else:
            yield [(step, calls[position])]
    if series:
        yield series


def _kind(step: Step) -> object:
    """A series stays on one device, and keeps a graph's updates apart from what comes before."""
    return isinstance(step, Region) and (step.device, bool(step.outputs))


def _is_joinable(region: Region, call: FusedCall) -> bool:
    if any(map(is_product, region.nodes)):
        return False
    signature = call.executor.signature
    has_checks = signature.checks or signature.size_scalars or any(map(is_size, region.inputs))
    return not has_checks and sum(map(nbytes, region.outputs)) <= _MAX_OUTPUT_BYTES


def _accesses(region: Region) -> tuple[set[Node], set[Node]]:
    """Returns the storage that a region reads, and that which it makes or overwrites."""
    targets = (target for node in region.nodes for target in written(node))
    results = (*region.outputs, *filter(is_partial_write, region.nodes))
    return set(map(storage_of, region.inputs)), {*results, *map(storage_of, targets)}
