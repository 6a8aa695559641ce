"""These are the schedule primitives. Users, `sched` ops and the schedulers all call them."""

from fuser_mlir.rewrites.schedule.caching import cache_after, cache_before, cache_fork
from fuser_mlir.rewrites.schedule.inlining import inline, inline_at, inline_most
from fuser_mlir.rewrites.schedule.propagation import (
    parallelize_like,
    producers_up_to,
    self_replay,
    transform_like,
)
from fuser_mlir.rewrites.schedule.rfactoring import rfactor
from fuser_mlir.rewrites.schedule.tensor_cores import use_instruction
from fuser_mlir.rewrites.schedule.transforms import (
    circular_buffer,
    fold,
    keep_resident,
    merge,
    parallelize,
    reorder,
    resize,
    set_allocation,
    set_loop,
    set_memory,
    skew,
    split,
    swizzle,
)

__all__ = [
    "cache_after",
    "cache_before",
    "cache_fork",
    "circular_buffer",
    "fold",
    "inline",
    "inline_at",
    "inline_most",
    "keep_resident",
    "merge",
    "parallelize",
    "parallelize_like",
    "producers_up_to",
    "reorder",
    "resize",
    "rfactor",
    "self_replay",
    "set_allocation",
    "set_loop",
    "set_memory",
    "skew",
    "split",
    "swizzle",
    "transform_like",
    "use_instruction",
]
