"""Finds the places around windows where the segmenter may have to cut."""

from collections.abc import Iterator

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    CastOp,
    ElementwiseOp,
    PadOp,
    ReduceTapsOp,
    TensorOp,
    UnfoldOp,
    ViewOp,
)
from fuser_mlir.domain.symbolic.expr import maximum, product

_MAX_REPEATED_MATH = 8
LARGE_WINDOW = 25
"""If this many windows hold each element, a tile's halo is several times its size."""


def window_cuts(fusion: Subgraph) -> Iterator[TensorOp]:
    """Yields each window's result, and its operand if that is costly.

    The segmenter merges across these cuts again wherever a tile shares enough of the work.
    """
    yield from (_narrowest(op, fusion) for op in fusion.ops if isinstance(op, ReduceTapsOp))
    yield from window_operands(fusion)


def window_operands(fusion: Subgraph) -> list[TensorOp]:
    """Returns the operands that windows would be slow to compute again for their halos.

    They take much math, or the window is large. Each is taken ahead of any view or widening.
    """
    found: list[TensorOp] = []
    math: dict[object, set[TensorOp]] = {}
    for op in fusion.ops if any(isinstance(op, UnfoldOp) for op in fusion.ops) else ():
        math[op] = set[TensorOp]().union(*(math.get(operand.owner, ()) for operand in op.operands))
        if isinstance(op, ElementwiseOp) and len(math[op]) <= _MAX_REPEATED_MATH:
            math[op].add(op)
        if isinstance(op, UnfoldOp):
            source = fusion.definition(op.operands[0])
            while source and _only_moves(source):
                source = fusion.definition(source.operands[0])
            is_large = _overlap(op) >= LARGE_WINDOW
            if source and (
                is_large
                or isinstance(source, ReduceTapsOp)
                or len(math[source]) > _MAX_REPEATED_MATH
            ):
                found.append(source)
    return found


def _overlap(op: UnfoldOp) -> int:
    """Counts the windows that hold one element."""
    return product(
        window.taps // maximum(window.stride, 1) for window in op.windows.values()
    ).offset


def _only_moves(op: TensorOp) -> bool:
    return isinstance(op, ViewOp | PadOp | UnfoldOp) or (
        isinstance(op, CastOp) and not _narrows(op)
    )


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
