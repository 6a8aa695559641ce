"""Schedules pointwise fusions whose tensors disagree on which axis is contiguous.

A block takes a square tile of the two axes. Each tensor is accessed in vectors along its own
contiguous axis, and an input that a differently oriented output needs passes through shared memory.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.spanning_tree import counterparts
from fuser_mlir.analysis.stages import Read, Stage
from fuser_mlir.dialects.fuser import TensorOp, type_of
from fuser_mlir.domain.axes.iter_domain import Base, Merge, Split, bases, history, merge_all
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.cost_model import microseconds
from fuser_mlir.scheduling.common.heuristics import ceil_div, vector_width
from fuser_mlir.scheduling.common.loads import (
    Load,
    Walk,
    find_loads,
    is_whole,
    load_stages,
    uncovered_axes,
)
from fuser_mlir.scheduling.common.memory_order import (
    output_order,
    read_order,
    stored_axes,
    widest_reads,
)
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import workload

_VECTORS_ACROSS = 8
"""Eight vectors are 128 bytes: a line of global memory, and all the banks of shared memory."""
SHORTEST_AXIS = 8
_LONG_AXIS = 2048
"""From here on tiles are twice as wide, which opens fewer pages of memory for each byte."""
_MAX_DIRECT = 3
"""At most this many inputs that need no transposing wait in registers while the tile fills."""


@dataclass(frozen=True)
class TransposeParameters:
    vector: int
    threads: int
    across: int
    """Each side of a tile is this many vectors long."""


class Tiling(NamedTuple):
    """Each walk has the batch axis, if any, and then the tile's two axes."""

    outputs: dict[TensorOp, Walk]
    staged: list[Load]
    direct: list[Load]


class TransposeScheduler(Scheduler[TransposeParameters]):
    """Takes elementwise ops whose tensors disagree on which axis is contiguous.

    Square tiles pass through swizzled shared memory, and each tensor moves in vectors along its own
    axis.
    """

    name = "transpose"
    parameter_type = TransposeParameters

    def propose(self, candidate: Candidate) -> list[TransposeParameters] | Refusal:
        tiling = candidate.analysis(find_tiling)
        if isinstance(tiling, Refusal):
            return tiling
        sides = [axis.extent for axis in tiling.staged[0].walk[1:] if axis]
        if not all(candidate.sizes.holds(at_most(SHORTEST_AXIS, side)) for side in sides):
            return Refusal("a transposed axis is too short to fill a tile")
        staged = [load.tensor for load in tiling.staged]
        vector = vector_width([*staged, *candidate.fusion.outputs])
        itemsizes = sum(type_of(tensor).dtype.itemsize for tensor in staged)
        tile_bytes, device = itemsizes * (_VECTORS_ACROSS * vector) ** 2, candidate.device
        if tile_bytes > device.shared_bytes // 2:
            return Refusal("the tiles of its inputs do not fit shared memory")
        is_wide = 4 * tile_bytes <= device.shared_bytes // 6 and all(
            candidate.sizes.holds(at_most(_LONG_AXIS, side)) for side in sides
        )
        across = _VECTORS_ACROSS * (2 if is_wide else 1)
        threads = min(512, across**2 * vector, device.max_threads)
        return [TransposeParameters(vector, threads, across)]

    def estimate(self, candidate: Candidate, parameters: TransposeParameters) -> float:
        tiling = candidate.analysis(find_tiling)
        assert isinstance(tiling, Tiling)
        tile = (parameters.across * parameters.vector) ** 2
        launch = candidate.analysis(workload).launch(
            parameters.threads, ceil_div(tile, parameters.threads)
        )
        shared = tile * sum(type_of(load.tensor).dtype.itemsize for load in tiling.staged)
        return microseconds(launch._replace(shared_bytes=shared), candidate.device)

    def apply(self, candidate: Candidate, parameters: TransposeParameters) -> None:
        tiling = find_tiling(candidate)
        assert isinstance(tiling, Tiling)
        for load in tiling.staged:
            cache = schedule.cache_after(load.tensor, load.users)
            _tile(cache, load.walk, parameters, is_staged=True)
        for load in tiling.direct:  # in registers, so that they are fetched before the barrier
            _tile(schedule.cache_after(load.tensor, load.users), load.walk, parameters, False)
        for op, walk in tiling.outputs.items():
            _tile(op.result, walk, parameters, is_staged=False)


def _tile(tensor: SSAValue, walk: Walk, parameters: TransposeParameters, is_staged: bool) -> None:
    batch, first, second = walk
    side = parameters.across * parameters.vector
    tiler = Tiler(tensor, batch=batch, first=first, second=second)
    contiguous, strided = (
        ("first", "second") if follows_first(tensor, walk) else ("second", "first")
    )
    tiler.split(contiguous, along=side)
    tiler.split(strided, across=side)
    tiler.split("along", lane=parameters.vector)
    tiler.merge("first", "second")
    block = "first" if batch is None else tiler.merge("batch", "first")
    tiler.arrange(dict.fromkeys([block, "across", "along", "lane"], ParallelType.SERIAL))
    if is_staged:
        # A reader's threads take every `vector`-th line, and the swizzle gives each its own banks.
        tiler.allocate_in_shared_memory()
        schedule.split(tensor, 1, parameters.vector, allocation=True)
        schedule.swizzle(tensor, 1, 3, allocation=True)
    tiler.merge("across", "along")
    tiler.split("across", thread=parameters.threads)
    tiler.arrange(
        {
            block: ParallelType.BIDX,
            "thread": ParallelType.TIDX,
            "across": ParallelType.UNROLL,
            "lane": ParallelType.VECTORIZE,
        }
    )


def follows_first(tensor: SSAValue, walk: Walk) -> bool:
    """Returns whether the tile's first axis ends in the tensor's contiguous one."""
    axis, innermost = walk[1], stored_axes(tensor)[-1]
    while isinstance(axis, Merge) or (isinstance(axis, Split) and axis.is_inner):
        axis = axis.inputs[-1]
    return axis == innermost


def find_tiling(candidate: Candidate) -> Tiling | Refusal:
    fusion = candidate.fusion
    if fusion.reductions:
        return Refusal("it has a reduction")
    if fusion.accumulations:
        return Refusal("it has a scan, a sort or a scatter")
    outputs = [stage for stage in load_stages(fusion) if stage.op in fusion.output_ops]
    crossings = (_crossing(stage, read) for stage in outputs for read in widest_reads(stage))
    if (crossing := next(filter(None, crossings), None)) is None:
        return Refusal("its inputs and outputs agree on the contiguous axis")
    reference, walk = crossing
    axes = [axis for axis in walk if axis is not None]
    found = counterparts(fusion, reference, axes)
    walks: dict[TensorOp, Walk] = {}
    for stage in outputs:
        matched = found.get(stage.op.result, (None,) * len(axes))
        whole = all(is_whole(new, old.extent) for new, old in zip(matched, axes, strict=True))
        if not whole or uncovered_axes(stage.op.result, matched):
            return Refusal("its outputs do not all have the transposed axes")
        walks[stage.op] = (None, *matched)[-3:]

    def is_transposed(load: Load) -> bool:
        matched = follows_first(load.tensor, load.walk)
        return any(follows_first(op.result, walks[op]) != matched for op in load.readers)

    loads = find_loads(fusion, walks)
    loads = [load for load in loads if load.walk.count(None) == walk.count(None)]
    staged = [load for load in loads if is_transposed(load)]
    direct = [load for load in loads if not is_transposed(load)][:_MAX_DIRECT]
    if not staged:
        return Refusal("no transposed input is read in step")
    return Tiling(walks, staged, direct)


def _crossing(stage: Stage, read: Read) -> tuple[SSAValue, Walk] | None:
    """Returns a tile if an output and an input differ in their contiguous axis, and its tensor."""
    written = output_order(stage)
    walked = [read.axes[axis.position] for axis in written]
    if all(isinstance(a, Base | Merge) and not a.is_broadcast for a in history(walked)):
        tensor, written, stored = read.source, bases(walked), stored_axes(read.source)
    else:
        tensor, stored = stage.op.result, read_order(stage, read)
    if not stored or set(stored) != set(written) or stored[-1] == written[-1]:
        return None
    first, second = _innermost_run(stored, written), _innermost_run(written, stored)
    rest = [axis for axis in written if axis not in (*first, *second)]
    return tensor, (merge_all(rest) if rest else None, merge_all(first), merge_all(second))


def _innermost_run(order: list[Base], other: list[Base]) -> list[Base]:
    """Returns the longest suffix of one order that is a run in the other, like H and W in NHWC."""
    length, end = 1, other.index(order[-1])
    while length <= end and length < len(order) and order[-1 - length] == other[end - length]:
        length += 1
    return order[-length:]
