"""Schedules fusions with sorts, and with any reductions and scans along the same rows.

A row stays in the registers of one block. Each thread holds a run of neighbours, because the
sorting network's most frequent steps are then within threads.
"""

from dataclasses import replace

from fuser_mlir.dialects.fuser import SortOp
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.scheduling.common.frame import Frame, balanced_frame, find_frame
from fuser_mlir.scheduling.common.heuristics import (
    POWERS_OF_TWO,
    floor_power_of_two,
)
from fuser_mlir.scheduling.common.row_costs import row_microseconds
from fuser_mlir.scheduling.common.row_schedule import RowParameters, schedule_rows
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.target.device import SORT_BYTES_PER_THREAD, sort_capacity

_BLOCK_THREADS = 128
_SHORT_RUN = 8
"""A longer run would cost more in scattered accesses than it saves a sort that has little to do."""


class SortScheduler(Scheduler[RowParameters]):
    """Takes sorts whose rows fit a block, with any scans and reductions along those rows.

    It is a bitonic network over up to 64 kB of keys in a block's registers.
    """

    name = "sort"
    parameter_type = RowParameters

    def propose(self, candidate: Candidate) -> list[RowParameters] | Refusal:
        frame = candidate.analysis(balanced_frame)
        if isinstance(frame, Refusal):
            return frame
        if not (sorts := [s.op for s in frame.line_stages if isinstance(s.op, SortOp)]):
            return Refusal("it has no sort")
        sizes, device = candidate.sizes, candidate.device
        if not all(
            sizes.holds(at_most(c.extent, frame.columns)) for _, c in frame.axes.values() if c
        ):
            return Refusal("a later row is longer than the first")
        element_bytes = max(sum(dtype.itemsize for dtype in sort.dtypes) for sort in sorts)
        capacity = sort_capacity(device, element_bytes * len(sorts))
        if not sizes.holds(at_most(frame.columns, capacity)):
            return Refusal("a row does not fit the registers of one block")
        length = sizes.round_up(frame.columns, POWERS_OF_TWO)
        kept = min(max(sort.keep.data if sort.keep else length for sort in sorts), length)
        held = floor_power_of_two(SORT_BYTES_PER_THREAD // (element_bytes * len(sorts)))
        if all(sort.bitonic for sort in sorts) or not _fills_device(
            frame, length // held, candidate
        ):
            held = min(held, max(_SHORT_RUN, length // min(512, device.max_threads)))
        threads = max(length // held, 1)
        held = length // threads
        run = min(held, max(_SHORT_RUN, kept // threads))
        rows = max(min(_BLOCK_THREADS, device.max_threads) // threads, 1)
        return [RowParameters(run, rows, threads, held // run, persistent=True)]

    def estimate(self, candidate: Candidate, parameters: RowParameters) -> float:
        frame = candidate.analysis(balanced_frame)
        assert isinstance(frame, Frame)
        return row_microseconds(replace(frame, is_inner=True), candidate, parameters)

    def apply(self, candidate: Candidate, parameters: RowParameters) -> None:
        frame = find_frame(candidate.fusion, candidate.stages)
        assert isinstance(frame, Frame)
        schedule_rows(replace(frame, is_inner=True), parameters)


def _fills_device(frame: Frame, threads: int, candidate: Candidate) -> bool:
    wanted = candidate.device.multiprocessors * _BLOCK_THREADS
    return candidate.sizes.holds(at_most(wanted, frame.rows * max(threads, 1)))
