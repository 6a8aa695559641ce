"""Lets the launches of one kernel that do not depend on one another share a launch.

Each launch moves up to the first wave in which all that it depends on is done. Within a wave, the
launches of a kernel become a batch, whatever their sizes:

    a = f(x)    b = g(a)    c = f(y)    d = g(c)    ->    a, c = f(x | y)    b, d = g(a | c)
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from math import prod

from fuser_mlir.runtime.cuda.batch_launch import can_batch
from fuser_mlir.runtime.plans.plan import Allocate, Launch, LaunchBatch, Plan, Release, Step, View

MIN_BATCH = 4
"""Fewer launches would not repay the compile of the batch's kernel."""
_MAX_TEMPORARY_BYTES = 64 << 20
"""Waves keep more temporaries alive at once than the program's own order does."""


def batch_launches(plan: Plan, sizes: Mapping[str, int]) -> Plan:
    """Returns a plan with the same effects. No launch passes a library call or a collective."""
    if len(plan.kernels) < MIN_BATCH:
        return plan
    storage: dict[int, int] = {}
    for view in (step for step in plan.steps if isinstance(step, View)):
        storage[view.slot] = storage.get(view.source, view.source)
    steps: list[Step] = []
    for can_move, group in groupby(
        plan.steps, lambda s: isinstance(s, Allocate | Launch | Release)
    ):
        run = list(group)
        steps += _batched(run, storage, sizes) if can_move else run
    return replace(plan, steps=tuple(steps))


def _batched(run: list[Step], storage: Mapping[int, int], sizes: Mapping[str, int]) -> list[Step]:
    allocations = {step.slot: step for step in run if isinstance(step, Allocate)}
    released = {slot for step in run if isinstance(step, Release) for slot in step.slots}
    launches = [step for step in run if isinstance(step, Launch)]
    work = [step for wave in _waves(launches, storage) for step in _by_kernel(wave, sizes)]
    temporary = sum(_nbytes(allocations[slot], sizes) for slot in released & allocations.keys())
    if len(work) == len(launches) or temporary > _MAX_TEMPORARY_BYTES:
        return run
    last_use = {slot: position for position, step in enumerate(work) for slot in step.slots}
    steps: list[Step] = []
    for position, step in enumerate(work):
        steps += [allocations.pop(slot) for slot in step.slots if slot in allocations]
        dead = {slot for slot in step.slots if slot in released and last_use[slot] == position}
        steps += [step, Release(tuple(sorted(dead)))] if dead else [step]
    return [*steps, *allocations.values(), Release(tuple(sorted(released - last_use.keys())))]


def _waves(launches: Sequence[Launch], storage: Mapping[int, int]) -> list[list[Launch]]:
    """A read waits for the last write to its tensor, and a write for the last access."""
    waves: list[list[Launch]] = []
    after_write: dict[int, int] = {}
    after_access: dict[int, int] = {}
    for launch in launches:
        accessed = [storage.get(slot, slot) for slot in launch.slots]
        written = [accessed[position] for position in launch.kernel.written]
        waits = [after_write.get(slot, 0) for slot in accessed]
        wave = max([0, *waits, *(after_access.get(slot, 0) for slot in written)])
        after_write |= dict.fromkeys(written, wave + 1)
        after_access |= {slot: max(after_access.get(slot, 0), wave + 1) for slot in accessed}
        if wave == len(waves):
            waves.append([])
        waves[wave].append(launch)
    return waves


def _by_kernel(wave: Sequence[Launch], sizes: Mapping[str, int]) -> Iterator[Launch | LaunchBatch]:
    groups: dict[object, list[Launch]] = {}
    for launch in wave:
        kernel = launch.kernel
        if can_batch(kernel, sizes):
            key = (
                kernel.source,
                kernel.block,
                kernel.shared_bytes,
                *(n == 1 for n in kernel.grid[1:]),
            )
            groups.setdefault(key, []).append(launch)
        else:
            yield launch
    for group in groups.values():
        yield from [LaunchBatch(tuple(group))] if len(group) >= MIN_BATCH else group


def _nbytes(step: Allocate, sizes: Mapping[str, int]) -> int:
    return prod(size.evaluate(sizes) for size in step.shape) * step.dtype.itemsize
