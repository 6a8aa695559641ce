"""Schedules fusions that loop over a row again after reducing it, as normalizations do.

The row's inputs stay in registers, as narrow as they are in memory, and each pass recomputes from
them. A row that one block cannot hold is spread over a cluster. One that a cluster cannot hold is
read again, provided that there are enough rows to fill the device.
"""

from dataclasses import replace
from typing import ClassVar

from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.scheduling.common.frame import Frame, balanced_frame, find_frame, reduction_frame
from fuser_mlir.scheduling.common.kept_values import kept_in
from fuser_mlir.scheduling.common.long_rows import has_many_wide_rows, long_row_parameters
from fuser_mlir.scheduling.common.resident_rows import (
    resident_parameters,
)
from fuser_mlir.scheduling.common.row_costs import (
    row_microseconds,
)
from fuser_mlir.scheduling.common.row_schedule import RowParameters, schedule_rows
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.streaming import streaming_parameters


class PersistentScheduler(Scheduler[RowParameters]):
    is_inner: ClassVar[bool]
    parameter_type = RowParameters

    def propose(self, candidate: Candidate) -> list[RowParameters] | Refusal:
        frame = reduction_frame(candidate)
        if isinstance(frame, Refusal):
            return frame
        if not frame.second_pass:
            return Refusal("nothing walks the row again after a reduction")
        if frame.is_inner != self.is_inner:
            return Refusal(f"the reduced axes are {'' if frame.is_inner else 'not '}innermost")
        keep = bool(candidate.analysis(kept_in))
        guess = resident_parameters(frame, candidate)
        others = long_row_parameters(frame, candidate, guess, keep)
        if guess:
            usual = [replace(guess, keep=True), guess] if keep else [guess]
            is_last = others and has_many_wide_rows(frame, candidate, guess)
            return [*others, *usual] if is_last else [*usual, *others]
        parameters = streaming_parameters(frame, candidate, across_launches=False)
        rows_per_block = parameters.row_threads * (1 if frame.is_inner else parameters.vector)
        blocks = ceildiv(frame.rows, rows_per_block) * parameters.cluster
        if candidate.sizes.holds(at_most(2 * candidate.device.multiprocessors, blocks)):
            return [parameters, *others]
        return others or Refusal(
            "the rows are too long to hold on chip and too few to fill the device"
        )

    def estimate(self, candidate: Candidate, parameters: RowParameters) -> float:
        frame = candidate.analysis(balanced_frame)
        assert isinstance(frame, Frame)
        return row_microseconds(frame, candidate, parameters)

    def apply(self, candidate: Candidate, parameters: RowParameters) -> None:
        frame = find_frame(candidate.fusion, candidate.stages)
        assert isinstance(frame, Frame)
        schedule_rows(frame, parameters)


class InnerPersistentScheduler(PersistentScheduler):
    """Takes reductions along rows that are needed again, as in a layer norm.

    The row's inputs stay in the registers of up to eight blocks of a cluster. Each pass recomputes
    from them all but costly values, such as a dropout's mask.
    """

    name = "inner_persistent"
    is_inner = True


class OuterPersistentScheduler(PersistentScheduler):
    """Takes reductions along columns that are needed again, as in a batch norm.

    Neighbouring columns share a block or a cluster. Those that are too long for that are read
    twice.
    """

    name = "outer_persistent"
    is_inner = False
