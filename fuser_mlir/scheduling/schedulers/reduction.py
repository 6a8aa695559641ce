"""Schedules reductions whose rows are streamed through once and never held."""

from fuser_mlir.dialects.fuser import describe
from fuser_mlir.scheduling.common.frame import Frame, balanced_frame, find_frame, reduction_frame
from fuser_mlir.scheduling.common.partial_results import finish_partials
from fuser_mlir.scheduling.common.row_costs import (
    row_microseconds,
)
from fuser_mlir.scheduling.common.row_schedule import RowParameters, schedule_rows
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.streaming import one_wave_parameters, streaming_parameters


class ReductionScheduler(Scheduler[RowParameters]):
    """Takes reductions that read their input once.

    Rows go to blocks. With few rows, a cluster shares one, or blocks leave partial results for a
    second launch.
    """

    name = "reduction"
    parameter_type = RowParameters

    def propose(self, candidate: Candidate) -> list[RowParameters] | Refusal:
        frame = reduction_frame(candidate)
        if isinstance(frame, Refusal):
            return frame
        if again := frame.second_pass:
            return Refusal(f"{describe(again[0].op.result)} needs a second pass over the row")
        guess = streaming_parameters(frame, candidate, across_launches=True)
        return [*one_wave_parameters(frame, candidate, guess), guess]

    def estimate(self, candidate: Candidate, parameters: RowParameters) -> float:
        frame = candidate.analysis(balanced_frame)
        assert isinstance(frame, Frame)
        return row_microseconds(frame, candidate, parameters)

    def apply(self, candidate: Candidate, parameters: RowParameters) -> None:
        frame = find_frame(candidate.fusion, candidate.stages)
        assert isinstance(frame, Frame)
        outputs = [stage.op.result for stage in frame.axes if stage.producers]
        if partials := schedule_rows(frame, parameters):
            finish_partials(candidate, partials, outputs)
