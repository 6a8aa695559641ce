"""The schedulers for fusions that walk a row again after reducing it, as normalizations do.

The row's inputs stay in registers, as narrow as they are in memory, and each pass recomputes from
them. A row that one block cannot hold is spread over a cluster. One that a cluster cannot hold is
read again, provided that there are enough rows to fill the device.
"""

from typing import ClassVar

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.conditions import at_most
from fuser_mlir.domain.symbolic import ceildiv
from fuser_mlir.scheduling.device import WARP
from fuser_mlir.scheduling.frame import Frame, find_frame
from fuser_mlir.scheduling.heuristics import (
    LADDER,
    POWERS_OF_TWO,
    ceil_div,
    ceil_power_of_two,
    clamp,
    floor_power_of_two,
)
from fuser_mlir.scheduling.reduction import balanced_frame, lanes_and_skew, streaming_parameters
from fuser_mlir.scheduling.row_schedule import RowParameters, schedule_rows
from fuser_mlir.scheduling.scheduler import Candidate, Refusal, Scheduler

HELD_REGISTERS = 16
"""What a thread holds by preference: enough loads in flight, and room for many threads."""
MAX_HELD_REGISTERS = 32
_FEWEST_THREADS = 8
"""For a row: their vectors then make a whole line of memory."""


class PersistentScheduler(Scheduler[RowParameters]):
    is_inner: ClassVar[bool]

    def choose(self, candidate: Candidate) -> RowParameters | Refusal:
        frame = balanced_frame(candidate)
        if isinstance(frame, Refusal):
            return frame
        if not frame.second_pass:
            return Refusal("nothing walks the row again after a reduction")
        if frame.is_inner != self.is_inner:
            return Refusal(f"the reduced axes are {'' if frame.is_inner else 'not '}innermost")
        if parameters := _resident(frame, candidate):
            return parameters
        parameters = streaming_parameters(frame, candidate, across_launches=False)
        rows_per_block = parameters.row_threads * (1 if frame.is_inner else parameters.vector)
        blocks = ceildiv(frame.rows, rows_per_block) * parameters.cluster
        if not candidate.sizes.holds(at_most(2 * candidate.device.multiprocessors, blocks)):
            return Refusal("the rows are too long to hold on chip and too few to fill the device")
        return parameters

    def apply(self, candidate: Candidate, parameters: RowParameters) -> None:
        frame = find_frame(candidate.fusion, candidate.stages)
        assert isinstance(frame, Frame)
        schedule_rows(frame, parameters)


class InnerPersistentScheduler(PersistentScheduler):
    name = "inner_persistent"
    is_inner = True


class OuterPersistentScheduler(PersistentScheduler):
    name = "outer_persistent"
    is_inner = False


def _resident(frame: Frame, candidate: Candidate) -> RowParameters | None:
    """Parameters that keep a row in registers, if it fits."""
    sizes, device = candidate.sizes, candidate.device
    vector, skew = lanes_and_skew(frame, candidate)
    held = sum(type_of(load.tensor).dtype.itemsize for load in frame.reduced_loads(frame.axes))
    registers = ceil_div(max(held, 1) * vector, 4)  # for each vector that a thread holds
    if frame.is_inner:
        across = 1
        loads = sizes.round_up(ceildiv(frame.columns + (vector - 1) * skew, vector), LADDER)
    else:  # neighbouring rows share a block, so that it reads whole sectors of memory
        across = sizes.round_up(ceildiv(frame.rows, vector), POWERS_OF_TWO[:3])
        loads = sizes.round_up(frame.columns, LADDER)
    # With few rows the time is that of one row, which more threads with less to do shorten.
    is_few = not sizes.holds(at_most(2 * device.multiprocessors * across, frame.rows))
    preferred = 1 if is_few else clamp(HELD_REGISTERS // registers, 1, 4 if vector > 2 else 8)
    most = clamp(MAX_HELD_REGISTERS // registers, 1, 8 if vector > 2 else 16)
    block = min(512, device.max_threads)
    usual = block if is_few else block // 2
    threads = floor_power_of_two(loads // preferred)
    threads = clamp(threads, min(_FEWEST_THREADS, ceil_power_of_two(loads)), usual // across)
    most = min(most, 4) if is_few and loads <= 4 * block * device.max_cluster else most
    threads = max(threads, ceil_power_of_two(ceil_div(loads, most)))
    spread = max(usual, block // 2 if threads * across <= block * 4 else block)
    cluster = clamp(threads * across // spread, 1, device.max_cluster)
    threads //= cluster
    if threads * across > min(device.max_threads, device.registers // (2 * MAX_HELD_REGISTERS)):
        return None
    if not frame.is_inner and threads * across * cluster > 2 * block:
        return None  # each lane has its own exchange, which costs more than reading twice
    if frame.rows != 1 and not is_few:
        across = max(across, usual // 2 // threads)
    across = max(across, WARP // threads)
    batch = ceil_div(loads, threads * cluster)
    return RowParameters(vector, across, threads, batch, cluster, skew=skew, persistent=True)
