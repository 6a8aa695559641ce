"""What an in-place update reads in the kernel that writes it."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CastOp,
    CopyOp,
    ElementwiseOp,
    ReduceOp,
    SegmentSetOp,
    StandaloneOp,
    UpdateOp,
    definition,
)


class Sources(NamedTuple):
    inputs: set[SSAValue]
    races: bool
    """Whether an element of the target is read for the sake of another."""


def sources(update: UpdateOp) -> Sources:
    """The inputs behind the new value, short of the ops that surely run in an earlier kernel."""
    pending, seen = [(update.operands[0], True)], set[tuple[SSAValue, bool]]()
    while pending:
        value, in_step = item = pending.pop()
        op = definition(value)
        if item not in seen and op and not isinstance(op, ReduceOp | SegmentSetOp | StandaloneOp):
            in_step &= isinstance(op, ElementwiseOp | CastOp | CopyOp)
            pending += [(operand, in_step) for operand in op.operands]
        seen.add(item)
    inputs = {value for value, _ in seen if definition(value) is None}
    return Sources(inputs, (update.target, False) in seen)
