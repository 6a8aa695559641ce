"""Orders a tile's code so that few values are alive at a time, and drops what nothing uses.

The evaluator finishes one result before it starts the next, which keeps every input that they share
in registers. In the order of the loads, each input is folded into all the results that need it, and
dies. Only the partial results stay.
"""

from collections.abc import Sequence

from xdsl.dialects import memref
from xdsl.ir import Block, Operation

from fuser_mlir.dialects import loop


def order_by_loads(block: Block, after: Operation | None, loads: Sequence[Operation]) -> None:
    """Moves each op behind `after` to just behind the last of `loads` that it needs.

    An op that needs none of them, such as the load of a weight, comes just before its first use.
    """
    ops = list(block.ops)[block.get_operation_index(after) + 1 if after else 0 :]
    if any(isinstance(op, loop.BindOp) or op.regions for op in ops):
        return  # operands alone would not tell what depends on what
    needs, stores = _dependences(ops)
    turn = {load: position for position, load in enumerate(loads)}
    for op in ops:
        if turns := [turn[source] for source in needs[op] if source in turn]:
            turn.setdefault(op, max(turns))
    live = dict.fromkeys(stores, len(loads))
    for op in reversed(ops):
        if op in live:
            live[op] = len(loads) if op in stores else turn.get(op, live[op])
            for source in needs[op]:
                live[source] = min(live.get(source, len(loads)), live[op])
    for op in reversed(ops):
        op.detach()
        if op not in live:
            op.erase()
    block.add_ops(sorted((op for op in ops if op in live), key=live.__getitem__))


def _dependences(
    ops: Sequence[Operation],
) -> tuple[dict[Operation, list[Operation]], set[Operation]]:
    """Returns what each op must follow, and the stores to memory."""
    needs: dict[Operation, list[Operation]] = {}
    filled_by: dict[object, list[Operation]] = {}
    stores: set[Operation] = set()
    for op in ops:
        needs[op] = [v.owner for v in op.operands if isinstance(v.owner, Operation)]
        if isinstance(op, loop.LoadOp):
            needs[op] += filled_by.get(op.buffer, ())
        elif isinstance(op, loop.StoreOp) and isinstance(op.buffer.owner, memref.AllocaOp):
            filled_by.setdefault(op.buffer, []).append(op)
        elif isinstance(op, loop.StoreOp):
            stores.add(op)
    return needs, stores
