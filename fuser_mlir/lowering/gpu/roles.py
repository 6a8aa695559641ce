"""Lays out the threads of a kernel with roles, and divides the registers among them.

The teams of workers follow one another along the block's outermost axis, and the producer's
warpgroup comes last.
"""

from typing import NamedTuple

from fuser_mlir.dialects import nv
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, ParallelType
from fuser_mlir.errors import ScheduleError
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.value_types import lanes_of
from fuser_mlir.target.device import WARP
from fuser_mlir.target.instructions import WARPGROUP_WARPS

_WARPGROUP = WARP * WARPGROUP_WARPS
_REGISTER_STEP, _ENOUGH_REGISTERS = 8, 232
_CROWDED, _ENOUGH_IF_CROWDED = 192, 240
"""A worker whose three or more sums take the first number of registers gets the second."""
_PRODUCER_REGISTERS = (40, 32, 24)


class RoleLayout(NamedTuple):
    axis: ParallelType
    per_team: int
    """A team spans this much of the axis."""
    workers: int
    extent: int
    registers: tuple[int, int] | None
    """These are the registers of a worker and of the producer, unless all have enough."""


def lay_out_roles(kernel: Kernel, teams: int, resident_blocks: int) -> RoleLayout:
    axis = next(kind for kind in reversed(THREAD_TYPES) if kernel.geometry.get(kind, 1) != 1)
    per_team, workers = kernel.geometry[axis].offset, kernel.threads * teams
    inner, threads = kernel.threads // per_team, workers + _WARPGROUP
    if _WARPGROUP % inner or threads > kernel.device.max_threads:
        raise ScheduleError(
            f"a block of {workers} threads cannot grow by a warpgroup along {axis.value}"
        )
    even = _whole_steps(kernel.device.registers // resident_blocks // threads)
    sums = {op.sums for op in kernel.ops(nv.WgmmaOp)}
    is_crowded = len(sums) > 2 and sum(map(lanes_of, sums)) >= _CROWDED
    enough = _ENOUGH_IF_CROWDED if is_crowded else _ENOUGH_REGISTERS
    shares = [
        (min(_whole_steps((even * threads - own * _WARPGROUP) // workers), enough), own)
        for own in _PRODUCER_REGISTERS
    ]
    gains = even < max(shares)[0] and kernel.device.arch == 90 and inner % WARP == 0
    return RoleLayout(
        axis, per_team, teams * per_team, threads // inner, max(shares) if gains else None
    )


def _whole_steps(registers: int) -> int:
    return registers - registers % _REGISTER_STEP
