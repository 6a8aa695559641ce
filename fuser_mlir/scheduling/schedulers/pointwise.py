"""Schedules fusions without reductions, including slices, pads, concatenations and gathers.

Each output is flattened in its memory order and cut into vectors. Nothing else is stored, so each
input is read at whatever coordinates an element needs, with the widest access that those allow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.stages import Read, Stage
from fuser_mlir.dialects.fuser import LineOp, ScatterIntoOp, type_of
from fuser_mlir.domain.axes.iter_domain import merge_all
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.scheduling.common.cost_model import microseconds
from fuser_mlir.scheduling.common.heuristics import MAX_LANES, vector_width
from fuser_mlir.scheduling.common.memory_order import output_order, widest_reads
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import strided_reads, workload
from fuser_mlir.target.device import VECTOR_BYTES

_ROWS_TOGETHER = 4
_SCATTERED_ELEMENTS = 8
_MIN_REUSED_BYTES = 8
"""From this many bytes of broadcast operands for each element, the cache sets the pace."""
_COSTLY_INSTRUCTIONS = 64
_COSTLY_LANES = 2
_CHANNELS = 3
_MIN_REPEATS = 4
_BINNED_ELEMENTS = (8, 32)
_MIN_WAVES = 8
"""If the threads move little, and fill the device this many times, each takes two vectors."""


@dataclass(frozen=True)
class PointwiseParameters:
    vector: int
    threads: int
    rows: int = 1
    """A thread takes a vector from this many rows, and reads what repeats along them only once."""
    columns: int = 0
    """This many inner axes make a row, if `rows` is above 1."""
    batch: int = 1
    """A thread takes this many vectors along a row."""


class PointwiseScheduler(Scheduler[PointwiseParameters]):
    """Takes any fusion without a reduction, including slices, pads, gathers and scatters.

    Each output is flattened into vectors of 16 bytes. Threads that move little take two vectors,
    and a three-channel image goes by whole pixels.
    """

    name = "pointwise"
    parameter_type = PointwiseParameters

    def propose(self, candidate: Candidate) -> list[PointwiseParameters] | Refusal:
        if candidate.fusion.reductions:
            return Refusal("it has a reduction")
        if any(isinstance(op, LineOp) for op in candidate.fusion.ops):
            return Refusal("it has a scan or a sort")
        stages = candidate.stages
        sources, outputs = _streamed_sources(stages), candidate.fusion.outputs
        vector = _lanes(sources, outputs)
        if _is_small_and_costly(candidate, vector):
            vector = min(vector, _COSTLY_LANES)
        threads = min(256, candidate.device.max_threads)
        if scatters := [stage.op for stage in stages if isinstance(stage.op, ScatterIntoOp)]:
            if bins := sum(op.bins.data for op in scatters if op.bins):
                return _with_bins(bins, vector, candidate)
            largest = max(
                scatters, key=lambda op: candidate.size(product(op.operand_type(1).shape))
            )
            lanes = _atomic_lanes(largest)
            return [PointwiseParameters(lanes, threads, batch=_SCATTERED_ELEMENTS // lanes)]
        reused = min((_reused_axes(stage) for stage in stages), default=0)
        if vector == MAX_LANES and all(map(_repeats_per_pixel, stages)):
            return [PointwiseParameters(_CHANNELS * vector // 2, threads)]
        if reused and _has_rows_to_spare(stages[0], reused, vector, candidate):
            return [PointwiseParameters(vector, threads, _ROWS_TOGETHER, reused)]
        moved = vector * sum(type_of(tensor).dtype.itemsize for tensor in (*sources, *outputs))
        is_light = moved < 2 * VECTOR_BYTES and _fills_device(candidate, vector * _MIN_WAVES)
        return [PointwiseParameters(vector, threads, batch=2 if is_light else 1)]

    def estimate(self, candidate: Candidate, parameters: PointwiseParameters) -> float:
        held = parameters.vector * parameters.rows * parameters.batch
        launch = candidate.analysis(workload).launch(parameters.threads, held)
        return microseconds(
            strided_reads(candidate, output_order).added_to(launch), candidate.device
        )

    def apply(self, candidate: Candidate, parameters: PointwiseParameters) -> None:
        for stage in candidate.stages:
            axes = output_order(stage)
            if not axes:
                continue
            outer = max(len(axes) - parameters.columns, 0) if parameters.columns else 0
            row = merge_all(axes[:outer]) if outer else None
            tiler = Tiler(stage.op.result, row=row, flat=merge_all(axes[outer:]))
            tiler.split("flat", lane=parameters.vector)
            tiler.split("row", own_rows=parameters.rows)
            flat = "flat" if row is None else tiler.merge("row", "flat")
            tiler.split(flat, thread=parameters.threads, batch=parameters.batch)
            tiler.arrange(
                {
                    flat: ParallelType.BIDX,
                    "thread": ParallelType.TIDX,
                    "batch": ParallelType.UNROLL,
                    "own_rows": ParallelType.UNROLL,
                    "lane": ParallelType.VECTORIZE,
                }
            )
            if isinstance(stage.op, ScatterIntoOp):  # its target's axes have no loops
                tiler.move_unnamed_first()


def _streamed_sources(stages: Sequence[Stage]) -> list[SSAValue]:
    """Returns the inputs that set the pace. One that is repeated, as packed bits are, does not."""
    sources: dict[SSAValue, None] = {}
    for stage in stages:
        for read in _streamed_reads(stage):
            own, all_ = (product(type_of(x).shape).constant for x in (read.source, stage.op.result))
            if own is None or all_ is None or _MIN_REPEATS * own > all_:
                sources[read.source] = None
    return list(sources)


def _streamed_reads(stage: Stage) -> list[Read]:
    """Returns the widest reads, but for those that all lanes share, such as a row's index."""
    widest, inner = widest_reads(stage), output_order(stage)[-1:]
    along = [r for r in stage.reads if any(not r.axes[a.position].is_broadcast for a in inner)]
    return [read for read in widest if read in along] or along or widest


def _with_bins(bins: int, vector: int, candidate: Candidate) -> list[PointwiseParameters] | Refusal:
    """Gives a block as many elements as leaves enough blocks, since each clears and stores bins."""
    device = candidate.device
    if bins * DType.I32.itemsize > device.shared_bytes:
        return Refusal("the bins of its scatters do not fit shared memory")
    threads = min(512, device.max_threads)
    count = product(axis.extent for axis in output_order(candidate.stages[-1]))
    share = count // (2 * device.multiprocessors * threads)
    held = candidate.sizes.round_up(share, _BINNED_ELEMENTS)
    return [PointwiseParameters(vector, threads, batch=held // vector)]


def _atomic_lanes(op: ScatterIntoOp) -> int:
    """Only sums of f32 go by the vector. Otherwise neighbouring threads should take neighbours."""
    is_along_rows = op.axis.data < len(op.type.shape) - 1
    return 4 if is_along_rows and (op.combiner.data, op.type.dtype) == ("add", DType.F32) else 1


def _lanes(sources: list[SSAValue], outputs: list[SSAValue]) -> int:
    """Among mixed types, fewer lanes let a warp read the wide ones without gaps.

    That pays as long as each thread still has a whole access in flight. Stores never leave gaps.
    """
    lanes = vector_width([*sources, *outputs])
    read = sum(type_of(source).dtype.itemsize for source in sources)
    widest = max(type_of(tensor).dtype.itemsize for tensor in (*sources, *outputs))
    while lanes * widest > VECTOR_BYTES and lanes // 2 * read >= VECTOR_BYTES:
        lanes //= 2
    return min(lanes, VECTOR_BYTES // max(type_of(output).dtype.itemsize for output in outputs))


def _repeats_per_pixel(stage: Stage) -> bool:
    """Returns whether the last axis has three channels, and an operand has a value for each.

    If a thread takes whole pixels, each of its lanes always has the same channel.
    """
    if len(axes := output_order(stage)) < 2 or axes[-1].extent != _CHANNELS:
        return False
    pixel, channel = (axis.position for axis in axes[-2:])
    return any(r.axes[pixel].is_broadcast and not r.axes[channel].is_broadcast for r in stage.reads)


def _fills_device(candidate: Candidate, elements_per_thread: int) -> bool:
    threads = candidate.device.multiprocessors * candidate.device.resident_threads
    bounds = (
        at_most(threads * elements_per_thread, product(s.op.type.shape)) for s in candidate.stages
    )
    return all(candidate.sizes.holds(bound, if_unknown=False) for bound in bounds)


def _is_small_and_costly(candidate: Candidate, vector: int) -> bool:
    """Returns whether long math would leave most of the device idle, with full vectors."""
    if sum(map(instructions, candidate.fusion.ops)) < _COSTLY_INSTRUCTIONS:
        return False
    threads = candidate.device.multiprocessors * candidate.device.resident_threads
    bounds = (at_most(product(s.op.type.shape), threads * vector // 4) for s in candidate.stages)
    return all(candidate.sizes.holds(bound, if_unknown=False) for bound in bounds)


def _reused_axes(stage: Stage) -> int:
    """Counts the inner axes of the operands that repeat in each row, if they are large."""
    axes = output_order(stage)
    spans: list[int] = []
    reused_bytes = 0
    for read in stage.reads:
        varies = [not read.axes[axis.position].is_broadcast for axis in axes]
        if varies and varies[-1] and not varies[0]:
            spans.append(len(axes) - varies.index(True))
            reused_bytes += type_of(read.source).dtype.itemsize
    return max(spans) if reused_bytes >= _MIN_REUSED_BYTES else 0


def _has_rows_to_spare(stage: Stage, columns: int, vector: int, candidate: Candidate) -> bool:
    """Returns whether rows hold whole vectors, and fewer threads would still fill the device."""
    extents, sizes = [axis.extent for axis in output_order(stage)], candidate.sizes
    threads = candidate.device.multiprocessors * candidate.device.resident_threads
    return (
        sizes.divisor(product(extents[-columns:]), vector) == vector
        and sizes.holds(at_most(_ROWS_TOGETHER, product(extents[:-columns])))
        and sizes.holds(at_most(threads * vector * _ROWS_TOGETHER, product(extents)))
    )
