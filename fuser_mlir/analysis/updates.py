"""What a kernel that overwrites inputs reads."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    CastOp,
    CopyOp,
    ElementwiseOp,
    ReduceOp,
    SegmentSetOp,
    StandaloneOp,
    TensorOp,
    UpdateOp,
    definition,
)


class Sources(NamedTuple):
    inputs: set[SSAValue]
    moved: set[SSAValue]
    """Those of them that are read at other coordinates than the result's. A write would race."""


def sources(last: TensorOp) -> Sources:
    """The inputs behind an op, short of the ops that surely run in an earlier kernel."""
    start = last.operands[0] if isinstance(last, UpdateOp) else last.result
    pending, seen = [(start, True)], set[tuple[SSAValue, bool]]()
    while pending:
        value, in_step = item = pending.pop()
        op = definition(value)
        if item not in seen and op and not isinstance(op, ReduceOp | SegmentSetOp | StandaloneOp):
            in_step &= isinstance(op, ElementwiseOp | CastOp | CopyOp)
            pending += [(operand, in_step) for operand in op.operands]
        seen.add(item)
    inputs = {value for value, _ in seen if definition(value) is None}
    return Sources(inputs, {value for value in inputs if (value, False) in seen})
