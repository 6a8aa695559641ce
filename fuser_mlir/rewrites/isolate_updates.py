"""Makes in-place updates safe: no op may see an input's new values.

The segmenter runs the updates that others could notice last, in program order, and fuses only what
is safe. So they are sorted with readers before writers. Where no order will do, as in a swap, or an
update reads other elements of its own target, a marker moves the reads to an earlier kernel.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.updates import sources
from fuser_mlir.dialects.fuser import SegmentSetOp, UpdateOp, domain_of, set_domain
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.domain.axes.iter_domain import bases


def isolate_updates(function: FuncOp) -> None:
    returned, updates = function.get_return_op(), Subgraph.of(function).updates
    assert returned is not None
    for update in updates:
        if update.target in sources(update).moved:
            _isolate(update)
    reads = {update: sources(update).inputs for update in updates}

    def readers(update: UpdateOp) -> list[UpdateOp]:
        return [op for op, inputs in reads.items() if op is not update and update.target in inputs]

    def rank(update: UpdateOp) -> tuple[int, bool]:
        """Of those that may come next, one of the last one's shape can share its kernel."""
        last = returned.prev_op
        is_alike = isinstance(last, UpdateOp) and last.type.shape == update.type.shape
        return len(readers(update)), not is_alike

    while reads:
        update = min(reads, key=rank)
        for reader in readers(update):
            _isolate(reader)
            reads[reader] = set()
        del reads[update]
        update.detach()
        Rewriter.insert_op(update, InsertPoint.before(returned))
        _walk_like_target(update)


def _isolate(update: UpdateOp) -> None:
    for position in update.positions_read:
        marker = SegmentSetOp.make([update.operands[position]])
        marker.location = update.location
        Rewriter.insert_op(marker, InsertPoint.before(update))
        update.operands[position] = marker.result


def _walk_like_target(update: UpdateOp) -> None:
    domain, layout = domain_of(update.result), domain_of(update.target).allocation
    if layout is not None:
        order = [domain.logical[axis.position] for axis in bases(layout)]
        set_domain(update.result, domain.with_allocation(order))


@dataclass(frozen=True)
class IsolateUpdatesPass(ModulePass):
    """Order the in-place updates, and compute ahead the new values that could race with a write."""

    name = "isolate-updates"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in unscheduled_functions(op):
            isolate_updates(function)
