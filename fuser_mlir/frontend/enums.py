"""Defines the enums of the scheduling API, and what their members mean to the compiler."""

from collections.abc import Mapping
from enum import Enum
from typing import TypeVar

from fuser_mlir.domain.axes import tensor_domain
from fuser_mlir.errors import ScheduleError

E = TypeVar("E", bound=Enum)
T = TypeVar("T")


class ParallelType(Enum):
    """Says how a loop runs. A member's value is its name in the IR.

    `grid_*` is the index of a block, `block_*` that of a thread within it, and `mesh_*` that of a
    device. `stream` is refused.
    """

    serial = "Serial"
    grid_x = "BIDx"
    grid_y = "BIDy"
    grid_z = "BIDz"
    cluster = "Cluster"
    """The axis is a block's rank in its cluster. It needs sm_90."""
    block_x = "TIDx"
    block_y = "TIDy"
    block_z = "TIDz"
    mesh_x = "DIDx"
    mesh_y = "DIDy"
    mesh_z = "DIDz"
    vectorize = "Vectorize"
    """The loop becomes wide accesses, wherever memory is contiguous and aligned."""
    unroll = "Unroll"
    """The loop is unrolled, and has one bounds check for all its iterations."""
    unswitch = "Unswitch"
    """The loop has one bounds check for all its iterations, and is not unrolled.

    Within a `bounded` loop, it gets a second version without masks, for the chunks that those leave
    whole.
    """
    jam = "Jam"
    """The loop becomes straight-line code, whose iterations share what they load and compute.

    This applies to the innermost axes of an output that no other scheduled tensor reads or feeds,
    for at most 256 iterations in all. Elsewhere it means `unroll`.
    """
    tma = "Bulk"
    """These axes of a copy to or from shared memory become one bulk copy. It needs sm_90.

    Sizes and addresses must be multiples of 16 bytes, which is checked at launch. One axis that is
    contiguous on both sides is copied as a run, which the tensor's end may cut short. Up to five
    axes are copied as a tile:

    - Each axis has at most 256 elements, and one stride. The innermost one is the same on both
      sides.
    - The tile is dense in shared memory. Its rows may be swizzled as the hardware does it: split
      off 16 bytes, and swizzle the 2, 4 or 8 chunks of a row by the number of their 128-byte line.
    - The splits that make the tiles need not divide. A load gives zeros beyond the edges, and a
      store leaves out what lies there.
    """
    cp_async = "Async"
    """The vector axis of an input's cache in shared memory becomes a `cp.async`.

    The axis must span a multiple of 4 bytes. The copy bypasses the registers, so a deep circular
    buffer costs only shared memory. If rows turn out to be aligned to less than 4 bytes, the copy
    is an ordinary one.
    """
    matrix = "Matrix"
    """The last loops of a tensor become `ldmatrix` or, on sm_90, `stmatrix`.

    The tensor is computed from one in shared memory, or is in shared memory itself. A warp then
    moves matrices of 8 rows of 16 bytes. Four neighbouring lanes must hold a row, 4 bytes each, as
    they do in the tensor cores' sums. For 16-bit values they may hold a column instead. Operands of
    the tensor cores get `ldmatrix` automatically.
    """
    mma = "Mma"
    """The axis is part of a warp's matrix product. See `TensorView.use_instruction`."""
    wgmma = "Wgmma"
    """The axis is part of a warpgroup's matrix product. See `TensorView.use_instruction`."""
    ping_pong = "PingPong"
    """Two teams of threads take the iterations of the outermost loop in turn.

    It goes with `schedule.warp_specialize`. One team uses the circular buffers while the other
    finishes its tile. A buffer that is filled once for each iteration, and read only after the
    loops of the other buffers, needs no turn. So an epilogue can have one.
    """
    online = "Online"
    """On a reduction axis of a `max`, sums that share the loop read the maximum so far.

    Inline the scores into the loop, which ties the sums to it.
    """
    bounded = "Bounded"
    """On a reduction axis, the loop skips what masks hide.

    On a tensor in registers, it fills the places beyond the edges, so that its readers need no
    bounds checks.
    """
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

    `tma` is for a bulk copy, whose axes get `ParallelType.tma`. `cp_async` and `load_matrix` give
    the cache's `vectorize` axis the parallel types `cp_async` and `matrix`.
    """

    set = "set"
    load_matrix = "load_matrix"
    cp_async = "cp_async"
    tma = "tma"


class IdMappingMode(Enum):
    """Chooses which axes `idm.IdModel` puts in one group.

    - `exact` groups the axes of producers, consumers and an op's several results, but no broadcast
      with the axis that it stretches to. `allow_self_mapping` refers to this mode.
    - `almost_exact` also groups axes with the same index: across reshapes, merges with an extent of
      1, and splits that divide. The compiler uses it to find the allocation axis that a loop
      indexes, and to share loops.
    - `broadcast` is `exact`, but groups broadcasts with the axes that they stretch to.
    - `permissive` also groups a merge with one of its inputs, if the other is a broadcast or is
      reduced away. The compiler uses it to copy parallel types, and to share loops.
    - `loop` groups the axes that inlining ties to one loop.

    No mode groups the axes of a pad or a slice, although propagation steps over them. Grouping is
    transitive, so a `permissive` group can hold two axes that cannot share a loop, as when one
    broadcast stretches to both.
    """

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
