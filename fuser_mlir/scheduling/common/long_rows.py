"""Proposes other ways to hold long rows in registers, among which the cost model chooses.

Which is best depends on how many blocks fit a multiprocessor, and so on a few registers more or
less. Each proposal therefore says how many blocks must fit.
"""

from collections.abc import Iterator
from dataclasses import replace

from fuser_mlir.domain.symbolic.expr import ceildiv
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import COMBINERS
from fuser_mlir.scheduling.common.cost_model import register_limit, resident_blocks
from fuser_mlir.scheduling.common.frame import Frame
from fuser_mlir.scheduling.common.heuristics import (
    POWERS_OF_TWO,
    ceil_div,
    row_vectors,
    size_class,
    whole_warps,
)
from fuser_mlir.scheduling.common.resident_rows import HELD_REGISTERS, has_few_rows, held_registers
from fuser_mlir.scheduling.common.row_costs import row_launch
from fuser_mlir.scheduling.common.row_schedule import RowParameters
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.streaming import lanes_and_skew
from fuser_mlir.target.device import WARP

_BATCHES = (3, 4, 6, 8)
_MIN_THREADS = 192
_MAX_HELD_REGISTERS = 80
_MIN_REGISTERS = 48
"""A tighter limit would make a function such as erf spill."""
_OUTER_LANES, _OUTER_ROW_THREADS, _OUTER_HELD_REGISTERS = 4, 8, 64
_MAX_OUTER_BATCH = 32


def long_row_parameters(
    frame: Frame, candidate: Candidate, guess: RowParameters | None, keep: bool
) -> list[RowParameters]:
    """Returns them with the smallest clusters first, or none if the usual ones fit one block."""
    if (guess and guess.cluster == 1) or _has_unforeseen_registers(frame):
        return []
    found = _along_rows(frame, candidate) if frame.is_inner else _across_rows(frame, candidate)
    fitting = (_with_residency(replace(each, keep=keep), frame, candidate) for each in found)
    return [parameters for parameters in fitting if parameters]


def has_many_wide_rows(frame: Frame, candidate: Candidate, guess: RowParameters) -> bool:
    """Returns whether the usual thread would hold a single vector, and so spread a row too thin.

    That suits only a few rows, whose time is that of one.
    """
    is_wide = frame.is_inner and 2 * held_registers(frame, guess.vector) > HELD_REGISTERS
    return is_wide and not has_few_rows(frame, candidate)


def _has_unforeseen_registers(frame: Frame) -> bool:
    """Math on 64 bits would spill under the limits here, as would two passes over many lanes."""
    dtypes = {op.type.dtype for op in frame.fusion.ops if op.type.shape}
    by_chunk = any(COMBINERS[op.combiner.data].folds_by_chunk for op in frame.fusion.reductions)
    is_wide = any(dtype.is_complex or dtype is DType.F64 for dtype in dtypes)
    return is_wide or (by_chunk and not frame.is_inner)


def _along_rows(frame: Frame, candidate: Candidate) -> Iterator[RowParameters]:
    vector, skew = lanes_and_skew(frame, candidate)
    vectors = row_vectors(ceildiv(frame.columns + (vector - 1) * skew, vector), candidate.sizes)
    max_batch = _MAX_HELD_REGISTERS // held_registers(frame, vector)
    for cluster in POWERS_OF_TWO[: candidate.device.max_cluster.bit_length()]:
        for batch in _BATCHES:
            threads = whole_warps(ceil_div(vectors, cluster * batch))
            if batch <= max_batch and threads >= _MIN_THREADS:
                yield RowParameters(vector, 1, threads, batch, cluster, skew=skew, persistent=True)


def _across_rows(frame: Frame, candidate: Candidate) -> Iterator[RowParameters]:
    """Each lane has an exchange of its own, so few threads hold as much as they can."""
    vector = min(lanes_and_skew(frame, candidate)[0], _OUTER_LANES)
    columns = size_class(frame.columns, candidate.sizes)
    max_batch = min(_OUTER_HELD_REGISTERS // held_registers(frame, vector), _MAX_OUTER_BATCH)
    for cluster in POWERS_OF_TWO[: candidate.device.max_cluster.bit_length()]:
        if (batch := ceil_div(columns, WARP * cluster)) <= max_batch:
            yield RowParameters(vector, _OUTER_ROW_THREADS, WARP, batch, cluster, persistent=True)
            return


def _with_residency(
    parameters: RowParameters, frame: Frame, candidate: Candidate
) -> RowParameters | None:
    """Returns `None` if not even one block fits."""
    device = candidate.device
    if parameters.row_threads * parameters.column_threads > device.max_threads:
        return None
    launch = row_launch(frame, candidate, parameters)
    launch = launch._replace(registers=max(launch.registers, _MIN_REGISTERS))
    if launch.registers > register_limit(launch.threads, 1, device):
        return None
    return replace(parameters, resident=resident_blocks(launch, device))
