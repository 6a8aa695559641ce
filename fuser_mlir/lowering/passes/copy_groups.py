"""Commits and awaits the `cp.async` copies that fill circular buffers.

A thread has one queue of groups, so each iteration of a loop makes one group, whichever buffers its
copies fill. It does so even with nothing left to fetch, since a wait counts groups from the latest.
"""

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import accesses_of


class CopyGroups:
    """Holds the groups of a loop's `cp.async` copies, for a depth that all its rings have."""

    def __init__(self, outer: loop.ForOp, depth: int) -> None:
        self._commits = [
            Builder.ahead_of(outer).add(nv.AsyncCommitOp.of()) for _ in range(1, depth)
        ]
        _await_copies(Builder(outer.body, outer.body.first_op), depth - 1)

    def builder(self, iteration: int) -> Builder:
        """Returns where the copies for one of the first iterations go."""
        return Builder.ahead_of(self._commits[min(iteration, len(self._commits) - 1)])


def _await_copies(builder: Builder, pending: int) -> None:
    builder.add(nv.AsyncCommitOp.of())
    builder.add(nv.AsyncWaitOp.of(pending=pending))


def await_at_once(declaration: loop.BufferOp) -> None:
    """Waits right behind the copies into a buffer that has no loop to be fetched ahead in."""
    block = declaration.parent
    assert block is not None
    stores = {a for a in accesses_of(declaration.buffer) if isinstance(a, loop.StoreOp)}
    last = [op for op in block.ops if stores.intersection(ops_within(op, loop.StoreOp))][-1]
    _await_copies(Builder(block, last.next_op), 0)
