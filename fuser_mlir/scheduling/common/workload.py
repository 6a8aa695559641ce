"""Counts the bytes and the instructions of a fusion, as far as they hold for any schedule."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis import traffic
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import ReduceOp, TensorOp, type_of
from fuser_mlir.domain.axes.iter_domain import Base, bases
from fuser_mlir.scheduling.common.cost_model import Launch, least_microseconds
from fuser_mlir.scheduling.common.frame import passes, walk_order
from fuser_mlir.scheduling.common.heuristics import MAX_LANES, ceil_div
from fuser_mlir.scheduling.common.memory_order import read_order, stored_axes, widest_reads
from fuser_mlir.scheduling.common.scheduler import Candidate

_MOVES = {
    fuser.CatOp: 1,
    fuser.PadOp: 1,
    fuser.GatherOp: 4,
    fuser.UnfoldOp: 4,
    fuser.ScanOp: 4,
    fuser.ScatterIntoOp: 16,
    fuser.SortOp: 128,
}
"""These ops do no math, and take about this many instructions for each element."""
_SETUP = 12
"""A thread takes this many instructions to find its elements."""
_ACCESSED_BYTES = 8
"""Each instruction that loads or stores moves about this much, with its share of the addresses."""
_STRIDED_LOAD = 12
"""A load of one element takes this many, with its address and its turns at the L1 cache."""
_BASE_REGISTERS = 24
_SECTOR = 32
"""The caches move no less than this many bytes."""
_SHORT_STRIDE = 8
"""If fewer elements lie between two that a warp reads, the L1 cache serves those in between."""


class Workload(NamedTuple):
    read: int
    written: int
    instructions: float
    """This includes all that the stages compute again."""
    elements: int
    """The largest stage has this many."""

    def launch(self, threads: int, held: int, blocks: int | None = None) -> Launch:
        """Describes a kernel whose threads each take `held` elements at a time.

        By default there are enough blocks to take all elements in one step.
        """
        blocks = blocks or ceil_div(self.elements, threads * held)
        moved = self.read + self.written
        issued = self.instructions + moved / _ACCESSED_BYTES + _SETUP * blocks * threads
        return Launch(
            moved,
            issued,
            blocks,
            threads,
            in_flight=max(moved * held / self.elements, 1),
            registers=_BASE_REGISTERS + min(self.read * held // self.elements // 4, 4 * held),
            steps=ceil_div(self.elements, blocks * threads * held),
        )


def workload(candidate: Candidate) -> Workload:
    """Ask for this through `candidate.analysis`."""
    fusion, values = candidate.fusion, candidate.values
    return Workload(
        sum(traffic.bytes_read(fusion, values).values()),
        traffic.total_bytes(fusion.outputs, values),
        sum(candidate.analysis(_evaluation_costs).values()),
        max((elements(stage.domain.logical, candidate) for stage in candidate.stages), default=1),
    )


def floor_microseconds(candidate: Candidate) -> float:
    """Returns a time that no division into kernels beats: that of each byte and op just once."""
    work = candidate.analysis(workload)
    math = sum(
        instructions(op) * elements(op.type.logical, candidate) for op in candidate.fusion.ops
    )
    return least_microseconds(work.read + work.written, math, 0, candidate.device)


def elements(axes: Iterable[Base], candidate: Candidate) -> int:
    return prod(candidate.size(axis.extent) for axis in axes)


class Strided(NamedTuple):
    """This is the cost of reading across an input's rows, an element and a sector at a time."""

    instructions: int
    cached_bytes: int

    def added_to(self, launch: Launch) -> Launch:
        return launch._replace(
            instructions=launch.instructions + self.instructions,
            cached_bytes=launch.cached_bytes + self.cached_bytes,
        )


def strided_reads(
    candidate: Candidate, order: Callable[[Stage], list[Base]] = walk_order
) -> Strided:
    """`order` gives the axes of a stage as its loops walk them."""
    counts: dict[SSAValue, int] = {}
    for stage in candidate.stages:
        walked = order(stage)[-1:]
        for read in widest_reads(stage) if walked else ():
            own, stored = read.axes[walked[0].position], stored_axes(read.source)[-1:]
            if own.is_broadcast or candidate.fusion.definition(read.source) or not stored:
                continue
            if stored[0] not in bases([own]) and read_order(stage, read)[-1:] != walked:
                counts[read.source] = elements(stage.domain.logical, candidate)
    wasted = sum(
        count * (_SECTOR - type_of(source).dtype.itemsize)
        for source, count in counts.items()
        if elements(stored_axes(source)[-1:], candidate) >= _SHORT_STRIDE
    )
    return Strided(_STRIDED_LOAD * sum(counts.values()), wasted)


def repeated_instructions(ops: Collection[TensorOp], candidate: Candidate) -> float:
    """Returns the part of the workload that these ops would not take if only one pass ran them."""
    by_pass: dict[TensorOp, dict[int, float]] = {op: defaultdict(float) for op in ops}
    for (number, op, _), count in candidate.analysis(_evaluation_costs).items():
        if op in by_pass:
            by_pass[op][number] += count
    return sum(sum(sorted(counts.values())[:-1]) for counts in by_pass.values())


def _evaluation_costs(candidate: Candidate) -> dict[tuple[int, TensorOp, object], float]:
    """Stages of one pass share what they evaluate at the same coordinates."""
    taps = _taps_above(candidate)
    counts: dict[tuple[int, TensorOp, object], float] = {}
    for stage, number in passes(candidate.stages).items():
        size, inner = elements(stage.domain.logical, candidate), walk_order(stage)[-1:]
        for op, axes in stage.evaluations:
            if cost := _cost(op):
                is_shared = inner and axes[inner[0].position].is_broadcast
                counts[number, op, axes] = cost * taps[op] * size / (MAX_LANES if is_shared else 1)
    return counts


def _cost(op: TensorOp) -> int:
    if isinstance(op, ReduceOp):
        return len(op.results)
    if isinstance(op, fuser.ReduceTapsOp):
        return prod(op.taps.values())
    return instructions(op) or _MOVES.get(type(op), 0)


def _taps_above(candidate: Candidate) -> Counter[object]:
    """Counts how often the windows that read an op evaluate it for one element."""
    taps = Counter[object](candidate.fusion.ops)
    for op in reversed(candidate.fusion.ops):
        own = prod(op.taps.values()) if isinstance(op, fuser.ReduceTapsOp) else 1
        if (count := taps[op] * own) > 1:
            for operand in op.operands:
                taps[operand.owner] = max(taps[operand.owner], count)
    return taps
