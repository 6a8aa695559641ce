"""Work on a repeated tensor is done before the repetition, on fewer elements.

exp(repeat(x)) * repeat(y)  ->  repeat(exp(x) * y)
"""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.repeats import find_repeat
from fuser_mlir.dialects.fuser import CastOp, ElementwiseOp, SliceOp, TensorOp, type_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.rewrites.patterns import Rewrite, RulesPass, has_domain
from fuser_mlir.rewrites.presegment.repeat_to_expand import repeated


def below_elementwise(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """All operands are repeated alike, or do not vary along the repeated axis."""
    if not isinstance(op, ElementwiseOp | CastOp):
        return None
    found = {v: match for v in op.operands if not has_domain(v) and (match := find_repeat(v))}
    if len({repeat for _, repeat in found.values()}) != 1:
        return None
    source, repeat = next(iter(found.values()))
    others = (type_of(value).shape for value in op.operands if value not in found)
    if any(shape and shape[repeat.axis] != 1 for shape in others):
        return None
    if (axes := _unrepeated(op, source, repeat.axis)) is None:
        return None
    operands = [found[value][0] if value in found else value for value in op.operands]
    return repeated(rewrite.redo(op, operands, axes), repeat, rewrite)


def below_slice(op: TensorOp, rewrite: Rewrite) -> SSAValue | None:
    """The slice leaves the repeated axis whole."""
    if not isinstance(op, SliceOp) or has_domain(op.operands[0]):
        return None
    if (found := find_repeat(op.operands[0])) is None:
        return None
    source, repeat = found
    axes = _unrepeated(op, source, repeat.axis)
    if axes is None or op.widths()[repeat.axis] != (0, 0):
        return None
    stop = list(op.stop.data)
    stop[repeat.axis] = axes[repeat.axis].size
    return repeated(rewrite.redo(op, [source], axes, stop=tuple(stop)), repeat, rewrite)


def _unrepeated(op: TensorOp, source: SSAValue, axis: int) -> list[Base] | None:
    axes = list(op.type.logical)
    axes[axis] = type_of(source).visible[axis]
    return None if any(result_axis.expanded is not None for result_axis in axes) else axes


@dataclass(frozen=True)
class MoveRepeatsPass(RulesPass):
    """Move a repetition below the ops that do not depend on the repeated extent.

    Those are elementwise ops, casts and slices of other axes.
    """

    name = "move-repeats"
    RULES = (below_elementwise, below_slice)
