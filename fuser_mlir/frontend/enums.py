"""Defines the enums of the scheduling API, and what their members mean to the compiler."""

from collections.abc import Mapping
from enum import Enum
from typing import TypeVar

from fuser_mlir.domain.axes import tensor_domain
from fuser_mlir.errors import ScheduleError

E = TypeVar("E", bound=Enum)
T = TypeVar("T")


class ParallelType(Enum):
    """`grid_*` is the index of a block, and `block_*` that of a thread within it."""

    serial = "Serial"
    grid_x = "BIDx"
    grid_y = "BIDy"
    grid_z = "BIDz"
    cluster = "Cluster"
    block_x = "TIDx"
    block_y = "TIDy"
    block_z = "TIDz"
    mesh_x = "DIDx"
    mesh_y = "DIDy"
    mesh_z = "DIDz"
    vectorize = "Vectorize"
    unroll = "Unroll"
    unswitch = "Unswitch"
    jam = "Jam"
    tma = "Bulk"
    cp_async = "Async"
    matrix = "Matrix"
    mma = "Mma"
    wgmma = "Wgmma"
    ping_pong = "PingPong"
    online = "Online"
    bounded = "Bounded"
    stream = "Stream"


# `global` is a keyword, so these two cannot be written as classes. Scripts reach it by `getattr`.
MemoryType = Enum("MemoryType", ["local", "shared", "global", "tensor", "symmetric"])
"""Says where a tensor is stored. `local` means registers, and the last two members are refused.

`global` is a keyword, so write `getattr(MemoryType, "global")`.
"""
CacheOp = Enum("CacheOp", ["unspecified", "all_levels", "streaming", "global"])
"""Holds nvFuser's hints for loads. The first two change nothing, and the others are refused."""


class LoadStoreOpType(Enum):
    """Chooses how a cache is copied. `set` is a plain copy.

    The others name [asynchronous and matrix copies](scheduling.md).
    """

    set = "set"
    load_matrix = "load_matrix"
    cp_async = "cp_async"
    tma = "tma"


class IdMappingMode(Enum):
    """Chooses [which axes](scheduling.md#axis-graphs) `idm.IdModel` puts in one group."""

    exact = "exact"
    almost_exact = "almost_exact"
    broadcast = "broadcast"
    permissive = "permissive"
    loop = "loop"


def supported(member: E, kind: type[E], meanings: Mapping[object, T]) -> T:
    """Looks up what an enum's member means to the compiler, and refuses an unsupported one."""
    if not isinstance(member, kind):
        raise TypeError(f"expected a {kind.__name__}, not {member!r}")
    if member.value not in meanings:
        raise ScheduleError(f"{member} is not supported")
    return meanings[member.value]


def parallel_type(member: ParallelType) -> tensor_domain.ParallelType:
    return supported(member, ParallelType, {k.value: k for k in tensor_domain.ParallelType})


def memory_type(member: MemoryType) -> tensor_domain.MemoryType:
    names = ("local", "shared", "global")
    return supported(
        member, MemoryType, {MemoryType[n].value: tensor_domain.MemoryType(n) for n in names}
    )


def copy_kind(member: LoadStoreOpType) -> tensor_domain.ParallelType | None:
    """Returns the parallel type that stands for a copy's instruction, if it is no plain copy."""
    names = {"tma": "Bulk", "cp_async": "Async", "load_matrix": "Matrix"}
    kinds = {name: tensor_domain.ParallelType(kind) for name, kind in names.items()}
    return supported(member, LoadStoreOpType, {"set": None, **kinds})


def check_cache_op(member: CacheOp) -> None:
    """Refuses a cache hint, since generated loads are always cached at all levels."""
    supported(member, CacheOp, dict.fromkeys((CacheOp.unspecified.value, CacheOp.all_levels.value)))
