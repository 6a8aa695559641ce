"""Finds the places around windows where the segmenter may have to cut."""

from collections.abc import Iterator

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import CastOp, ElementwiseOp, ReduceTapsOp, TensorOp, UnfoldOp

_MAX_REPEATED_MATH = 8


def window_cuts(fusion: Subgraph) -> Iterator[TensorOp]:
    """Yields each window's result, and each operand of a window that takes much math.

    The segmenter merges across these cuts again wherever a tile shares enough of the work.
    """
    if not any(isinstance(op, UnfoldOp | ReduceTapsOp) for op in fusion.ops):
        return
    math: dict[object, set[TensorOp]] = {}
    for op in fusion.ops:
        if isinstance(op, ReduceTapsOp):
            yield _narrowest(op, fusion)
            continue
        math[op] = set[TensorOp]().union(*(math.get(operand.owner, ()) for operand in op.operands))
        math[op].update([op] if isinstance(op, ElementwiseOp) else ())
        source = fusion.definition(op.operands[0]) if isinstance(op, UnfoldOp) else None
        if source and len(math.get(source, ())) > _MAX_REPEATED_MATH:
            widened = isinstance(source, CastOp) and _narrows(source) is False
            yield (widened and fusion.definition(source.operands[0])) or source


def _narrows(cast: CastOp) -> bool:
    return cast.type.dtype.itemsize < cast.operand_type().dtype.itemsize


def _narrowest(op: TensorOp, fusion: Subgraph) -> TensorOp:
    """Returns the rounding that follows a result and its epilogue, or else the op itself."""
    last = op
    while len(users := {user for user, _ in fusion.uses(last.result)}) == 1:
        (last,) = users
        if not isinstance(last, CastOp | ElementwiseOp) or last.type.shape != op.type.shape:
            break
        if isinstance(last, CastOp) and _narrows(last):
            return last
    return op
