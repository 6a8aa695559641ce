"""This is the one rule for how axes correspond across an op.

    logical axes of the result  --derivation-->  root axes  --alignment-->  axes of the operand

Each map here is that composition. They differ only in what stands in for a broadcast or a resize.
"""

from collections.abc import Mapping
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
from fuser_mlir.domain.axes.window import Unfold
from fuser_mlir.domain.memo import by_identity


def lines_up(op: TensorOp, operand: int) -> bool:
    """Returns whether the operand has the very axes of the result, so that no map is needed."""
    return type(op).root is TensorOp.root and op.operand_type(operand).logical == op.type.logical


class OperandMap:
    """Relates the axes of an op's result to those of one of its operands."""

    def __init__(self, op: TensorOp, operand: int) -> None:
        self._operand, self._result = op.operand_type(operand), op.type
        root = op.root(operand)
        self.derivation: AxisMap = dict(zip(self._result.logical, root.logical, strict=True))
        """This maps each logical axis to a term over root axes, or to `None` if it is new."""
        self.alignment: Mapping[IterDomain, IterDomain] = dict(
            zip(root.axes, self._operand.visible, strict=True)
        )
        """This maps each root axis to the axis of the operand that it lines up with."""

    def resolves_broadcast(self, root_axis: IterDomain) -> bool:
        """Returns whether the op keeps a root axis, and it is a broadcast on one side only."""
        is_broadcast = self.alignment[root_axis].is_broadcast
        return any(
            term == root_axis and axis.is_broadcast != is_broadcast
            for axis, term in self.derivation.items()
        )

    @cached_property
    def read(self) -> AxisMap:
        """Maps each axis of the result to the axis of the operand that has the same index.

        Extents are kept: where the operand does not vary, there is a phantom of the same extent.
        """
        align = substitution(
            {
                root_axis: phantom(root_axis.extent) if axis.is_broadcast else axis
                for root_axis, axis in self.alignment.items()
            }
        )
        mapped: dict[IterDomain, IterDomain] = {}
        for axis, term in self.derivation.items():
            source = None if term is None or axis.is_broadcast else align(term)
            mapped[axis] = phantom(axis.extent) if source is None else canonical(source)
        return mapped

    @cached_property
    def to_operand(self) -> AxisMap:
        """Maps each axis of the result to the operand's axis that replays its transforms.

        A replay needs no equal indices, so it keeps the operand's broadcasts and skips resizes.
        No transform can be replayed through a window.
        """
        align = substitution(self.alignment)
        return {
            axis: None
            if term is None or isinstance(term, Unfold)
            else align(term.source if isinstance(term, Resize) else term)
            for axis, term in self.derivation.items()
        }

    @cached_property
    def to_result(self) -> AxisMap:
        """Inverts `to_operand`. An axis that the result lacks maps to `None`."""
        inverse = invert(list(self.to_operand.values()), self._result.logical)
        return {**dict.fromkeys(self._operand.logical), **inverse}

    @cached_property
    def resizes(self) -> bool:
        terms = history(term for term in self.derivation.values() if term is not None)
        return any(isinstance(term, Resize | Unfold) for term in terms)


@partial(by_identity, key=lambda op, operand: (operand, *signature(op)))
def operand_map(op: TensorOp, operand: int) -> OperandMap:
    """Returns the map for an operand. Ops that are alike share one, which is worked out once."""
    return OperandMap(op, operand)
