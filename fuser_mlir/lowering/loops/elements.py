"""An element is a tensor at symbolic coordinates. This finds those that it is computed from."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.operand_map import lines_up
from fuser_mlir.analysis.online import Path
from fuser_mlir.dialects.fuser import GatherOp, TensorOp
from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import ZERO, Expr


class Element(NamedTuple):
    """Where `mask` fails, the element must not be read."""

    tensor: SSAValue
    at: tuple[Expr, ...]
    mask: tuple[Condition, ...]
    indexer: Indexer


def operand_element(
    op: TensorOp, position: int, element: Element
) -> tuple[Element, list[Condition]]:
    """Returns the operand's element behind a result's, and the conditions for it to exist."""
    operand = op.operands[position]
    if lines_up(op, position):
        return element._replace(tensor=operand), []
    root = op.root(position)
    known = {
        axis: index
        for axis, index in zip(root.logical, element.at, strict=True)
        if axis is not None
    }
    point = element.indexer.backward(known)
    pairs = zip(root.axes, op.operand_type(position).visible, strict=True)
    coordinates = tuple(
        ZERO if operand_axis.is_broadcast else point[axis] for axis, operand_axis in pairs
    )
    return element._replace(tensor=operand, at=coordinates), point.bounds


def gathered_element(op: GatherOp, element: Element, position: Expr) -> Element:
    """Returns the element that a gather takes if its index names this position."""
    source, dim = operand_element(op, 0, element)[0], op.axis.data
    position = ZERO if op.operand_type().visible[dim].is_broadcast else position
    return source._replace(at=(*source.at[:dim], position, *source.at[dim + 1 :]))


def element_behind(element: Element, path: Path) -> Element:
    for op, position in path:
        element = operand_element(op, position, element)[0]
    return element
