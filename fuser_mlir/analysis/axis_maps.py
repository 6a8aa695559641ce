"""How axes correspond across one op."""

from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.domain.axes import IterDomain, Resize, phantom, substitution
from fuser_mlir.domain.canonical import canonical
from fuser_mlir.domain.root import invert


def lines_up(op: TensorOp, operand: int) -> bool:
    """Whether the operand has the very axes of the result, so that nothing needs mapping."""
    if op.operand_type(operand).logical != op.type.logical:
        return False
    return type(op).root is TensorOp.root


def read_map(op: TensorOp, operand: int) -> dict[IterDomain, IterDomain]:
    """Each result axis as the axis of the operand that its index walks over.

    Extents are kept: where the operand does not vary, there is a phantom of the same extent.
    """
    root = op.root(operand)
    pairs = zip(root.axes, op.operand_type(operand).visible, strict=True)
    rebuild = substitution(
        {r: phantom(r.extent) if axis.is_broadcast else axis for r, axis in pairs}
    )
    mapped: dict[IterDomain, IterDomain] = {}
    for axis, made in zip(op.type.logical, root.logical, strict=True):
        new = None if made is None or axis.is_broadcast else rebuild(made)
        mapped[axis] = phantom(axis.extent) if new is None else canonical(new)
    return mapped


def replay_map_to_operand(op: TensorOp, operand: int) -> dict[IterDomain, IterDomain | None]:
    """Each result axis as the operand's axis that takes its transforms in a replay."""
    return dict(zip(op.type.logical, _derived(op, operand), strict=True))


def replay_map_to_result(op: TensorOp, operand: int) -> dict[IterDomain, IterDomain | None]:
    """The operand's axes as the result's axes that take their transforms in a replay."""
    unmapped = dict.fromkeys(op.operand_type(operand).logical)
    return {**unmapped, **invert(_derived(op, operand), op.type.logical)}


def _derived(op: TensorOp, operand: int) -> list[IterDomain | None]:
    """The result's logical axes in terms of the operand's. Replay steps over resizes."""
    root = op.root(operand)
    rebuild = substitution(dict(zip(root.axes, op.operand_type(operand).visible, strict=True)))
    stepped = (made.source if isinstance(made, Resize) else made for made in root.logical)
    return [None if made is None else rebuild(made) for made in stepped]
