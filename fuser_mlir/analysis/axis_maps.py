"""How axes correspond across one op."""

from functools import cached_property, partial

from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.inspection import signature
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import (
    AxisMap,
    IterDomain,
    Resize,
    history,
    phantom,
    substitution,
)
from fuser_mlir.domain.axes.root import invert
from fuser_mlir.domain.memo import by_identity


def lines_up(op: TensorOp, operand: int) -> bool:
    """Whether the operand has the very axes of the result, so that nothing needs mapping."""
    return type(op).root is TensorOp.root and op.operand_type(operand).logical == op.type.logical


class Crossing:
    """The way between an op's result and one of its operands."""

    def __init__(self, op: TensorOp, operand: int) -> None:
        self._operand, self._result = op.operand_type(operand), op.type
        self._root = op.root(operand)

    @cached_property
    def read(self) -> AxisMap:
        """Each result axis as the axis of the operand that its index walks over.

        Extents are kept: where the operand does not vary, there is a phantom of the same extent.
        """
        pairs = zip(self._root.axes, self._operand.visible, strict=True)
        rebuild = substitution(
            {r: phantom(r.extent) if axis.is_broadcast else axis for r, axis in pairs}
        )
        mapped: dict[IterDomain, IterDomain] = {}
        for axis, made in zip(self._result.logical, self._root.logical, strict=True):
            new = None if made is None or axis.is_broadcast else rebuild(made)
            mapped[axis] = phantom(axis.extent) if new is None else canonical(new)
        return mapped

    @cached_property
    def to_operand(self) -> AxisMap:
        """Each result axis as the operand's axis that takes its transforms in a replay."""
        return dict(zip(self._result.logical, self._derived, strict=True))

    @cached_property
    def to_result(self) -> AxisMap:
        """The operand's axes as the result's axes that take their transforms in a replay."""
        unmapped = dict.fromkeys(self._operand.logical)
        return {**unmapped, **invert(self._derived, self._result.logical)}

    @cached_property
    def resizes(self) -> bool:
        made = history(axis for axis in self._root.logical if axis is not None)
        return any(isinstance(axis, Resize) for axis in made)

    @cached_property
    def _derived(self) -> list[IterDomain | None]:
        """The result's logical axes in terms of the operand's. Replay steps over resizes."""
        rebuild = substitution(dict(zip(self._root.axes, self._operand.visible, strict=True)))
        stepped = (made.source if isinstance(made, Resize) else made for made in self._root.logical)
        return [None if made is None else rebuild(made) for made in stepped]


@partial(by_identity, key=lambda op, operand: (operand, *signature(op)))
def crossing(op: TensorOp, operand: int) -> Crossing:
    """Ops that are alike share one, so that its maps are worked out once."""
    return Crossing(op, operand)
