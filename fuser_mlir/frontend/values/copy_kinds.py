"""A script may name a cache's instruction when it makes the cache, as nvFuser's scripts do.

The compiler reads the instruction off the parallel types, so those are settled from it later.
"""

from dataclasses import replace

from fuser_mlir.dialects.fuser import domain_of, set_domain
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, ParallelType, TensorDomain
from fuser_mlir.frontend import enums
from fuser_mlir.frontend.values.handles import Handles


def settle_copies(handles: Handles) -> None:
    for view, kind in handles.copies:
        domain = domain_of(view._value)
        if kind is not ParallelType.BULK and not domain.axes_on(kind):
            set_domain(view._value, _with_instruction(domain, kind))


def check_copies(handles: Handles) -> None:
    for view, kind in handles.copies:
        if not domain_of(view._value).axes_on(kind):
            public = enums.ParallelType(kind.value)
            raise schedule_error(view._value, f"a {public.name} copy needs an axis with {public}")


def _with_instruction(domain: TensorDomain, kind: ParallelType) -> TensorDomain:
    """The vector axis gets the instruction. Without one, `cp.async` copies single elements."""
    if vectors := domain.axes_on(ParallelType.VECTORIZE):
        return domain.parallelize(domain.loop.index(vectors[0]), kind)
    if kind is not ParallelType.ASYNC or not domain.loop:
        return domain
    last, bound = len(domain.loop) - 1, domain.parallel_type(domain.loop[-1])
    if domain.inline > last and bound not in LAUNCH_TYPES:
        return domain
    free = replace(domain, inline=min(domain.inline, last)).parallelize(last, ParallelType.SERIAL)
    return free.split(last, 1).parallelize(last, bound).parallelize(last + 1, kind)
