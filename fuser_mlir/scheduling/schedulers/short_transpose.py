"""Schedules the transposes in which one axis is very short, as an image's channels are.

A thread takes the whole short axis for a vector's worth of the long one. That is one run of memory
where the short axis is innermost, and one vector from each plane where it is not:

    r g b r g b r g b r g b   <->   r r r r ... g g g g ... b b b b

So the transpose happens in the thread's registers, and needs no shared memory.
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.cost_model import microseconds
from fuser_mlir.scheduling.common.heuristics import vector_width
from fuser_mlir.scheduling.common.loads import Walk
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.schedulers.transpose import (
    SHORTEST_AXIS,
    Tiling,
    find_tiling,
    follows_first,
)
from fuser_mlir.target.device import WARP

_MAX_HELD = 64
"""A thread holds at most this many elements of the inputs."""
_MAX_STORED_BYTES = 24
"""If a thread wrote a longer run, each of a warp's stores would fill only halves of sectors."""


@dataclass(frozen=True)
class ShortTransposeParameters:
    vector: int
    threads: int
    first_is_short: bool
    """This says which of the tile's two axes is the short one."""


class ShortTransposeScheduler(Scheduler[ShortTransposeParameters]):
    """Takes transposes in which one axis has fewer than 8 elements, as an image's channels do.

    A thread takes all the channels of a few pixels, and transposes them in registers.
    """

    name = "short_transpose"
    parameter_type = ShortTransposeParameters

    def propose(self, candidate: Candidate) -> list[ShortTransposeParameters] | Refusal:
        tiling = candidate.analysis(find_tiling)
        if isinstance(tiling, Refusal):
            return tiling
        first, second = (axis.extent for axis in tiling.staged[0].walk[1:] if axis)
        first_is_short = (first.constant or SHORTEST_AXIS) < SHORTEST_AXIS
        short, long = (first, second) if first_is_short else (second, first)
        if short.constant is None or short.constant >= SHORTEST_AXIS:
            return Refusal("neither transposed axis has a short, constant length")
        if not candidate.sizes.holds(at_most(WARP, long), if_unknown=False):
            return Refusal("both transposed axes are short")
        tensors = [*(load.tensor for load in tiling.staged), *candidate.fusion.outputs]
        vector = candidate.sizes.divisor(long, min(vector_width([tensor]) for tensor in tensors))
        stored = max(
            op.type.dtype.itemsize
            * (short.constant if _is_interleaved(op.result, walk, first_is_short) else 1)
            for op, walk in tiling.outputs.items()
        )
        held = short.constant * len(tiling.staged)
        while vector > 1 and (vector * held > _MAX_HELD or vector * stored > _MAX_STORED_BYTES):
            vector //= 2
        threads = min(128, candidate.device.max_threads)
        return [ShortTransposeParameters(vector, threads, first_is_short)]

    def estimate(self, candidate: Candidate, parameters: ShortTransposeParameters) -> float:
        tiling = candidate.analysis(find_tiling)
        assert isinstance(tiling, Tiling)
        short = tiling.staged[0].walk[1 if parameters.first_is_short else 2]
        held = parameters.vector * (candidate.size(short.extent) if short else 1)
        launch = candidate.analysis(workload).launch(parameters.threads, held)
        return microseconds(launch, candidate.device)

    def apply(self, candidate: Candidate, parameters: ShortTransposeParameters) -> None:
        tiling = find_tiling(candidate)
        assert isinstance(tiling, Tiling)
        for load in tiling.staged:
            _tile(schedule.cache_after(load.tensor, load.users), load.walk, parameters)
        for op, walk in tiling.outputs.items():
            _tile(op.result, walk, parameters)


def _is_interleaved(tensor: SSAValue, walk: Walk, first_is_short: bool) -> bool:
    """Returns whether the short axis is the tensor's contiguous one."""
    return follows_first(tensor, walk) == first_is_short


def _tile(tensor: SSAValue, walk: Walk, parameters: ShortTransposeParameters) -> None:
    batch, first, second = walk
    short, long = (first, second) if parameters.first_is_short else (second, first)
    tiler = Tiler(tensor, batch=batch, long=long, short=short)
    tiler.split("long", lane=parameters.vector)
    block = "long" if batch is None else tiler.merge("batch", "long")
    tiler.split(block, thread=parameters.threads)
    if _is_interleaved(tensor, walk, parameters.first_is_short) and parameters.vector > 1:
        tiler.merge("lane", "short")
    tiler.arrange(
        {
            block: ParallelType.BIDX,
            "thread": ParallelType.TIDX,
            "short": ParallelType.UNROLL,
            "lane": ParallelType.VECTORIZE,
        }
    )
