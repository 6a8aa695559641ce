"""Drops the bounds checks that cannot fail, and leaves each element one writer."""

from dataclasses import dataclass

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.inspection import expressions
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.lowering.kernel import Kernel, KernelPass
from fuser_mlir.lowering.kernel_edits import keep_conditions
from fuser_mlir.lowering.value_types import memory_of


def choose_writers(kernel: Kernel) -> None:
    """Threads that differ only in an id that the address does not depend on hold the same value."""
    places: dict[object, set[str]] = {}  # the addresses of a tile depend on where it is placed
    loaded: set[str] = set()
    for bind in kernel.ops(loop.BindOp):
        if bind.in_range and isinstance(place := bind.value.owner, loop.ValueOp):
            places.setdefault(bind.parent, set()).update(place.index.data.symbols)
        else:
            loaded.add(bind.counter.data)
    for store in kernel.ops(loop.StoreOp):
        memory = memory_of(store.buffer)
        if memory is MemoryType.LOCAL or store.combine:  # an atomic has its predicate already
            continue
        address = (*store.at.data, *([store.in_block.data] if store.in_block else []))
        used = {name for index in address for name in index.symbols}
        steering = {name for value in expressions(store) for name in value.symbols}
        if not loaded.isdisjoint(steering):  # as has a store that the data steers
            continue
        used |= places.get(store.parent, set())
        kinds = [k for k in kernel.geometry if memory is MemoryType.GLOBAL or k in THREAD_TYPES]
        first = [equal(name, 0) for k in kinds if (name := loop.HARDWARE_IDS[k]).text not in used]
        store.update(when=(*store.mask, *first) or None)


def prune(kernel: Kernel) -> None:
    facts = kernel.facts
    for access in kernel.ops(loop.AccessOp):
        access.update(when=facts.undecided(access.mask) or None)
    for branch in kernel.ops(loop.IfOp):
        keep_conditions(branch, facts.undecided(branch.conditions.data))


@dataclass(frozen=True)
class SettlePredicatesPass(KernelPass):
    """Keep the bounds checks that can fail, and predicate redundant writes on the first thread."""

    name = "settle-predicates"

    def run(self, kernel: Kernel) -> None:
        choose_writers(kernel)
        prune(kernel)
