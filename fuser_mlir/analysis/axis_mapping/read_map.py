"""Composes the operand maps along a path, from a reader back to a tensor that it reads."""

from __future__ import annotations

from typing import NamedTuple

from fuser_mlir.analysis.axis_mapping.modes import MappingMode, normal_form
from fuser_mlir.analysis.axis_mapping.operand_map import OperandMap, lines_up, operand_map
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import IterDomain, Swizzle, history, substitution
from fuser_mlir.domain.memo import by_identity

Axes = tuple[IterDomain, ...]


class ReadMap(NamedTuple):
    """Each logical axis in `reader` has the index of the term at its position in `source`."""

    reader: Axes
    source: Axes

    def carry(self, axis: IterDomain) -> IterDomain:
        """Rewrites any axis of the reader as a term over the axes of the source."""
        return _carry(axis, self.reader, self.source)

    def preserves(self, axis: IterDomain) -> bool:
        """Returns whether the carried axis has the same index as the reader's.

        It has not if a swizzle is lost on the way, because the source lacks the swizzle's row.
        """
        return not any(
            self.carry(step.row).is_broadcast and not self.carry(step.source).is_broadcast
            for step in history([axis])
            if isinstance(step, Swizzle) and not step.row.is_broadcast
        )

    def maps(self, reader_axis: IterDomain, source_axis: IterDomain, mode: MappingMode) -> bool:
        """Returns whether an axis of the reader is mapped to an axis of the source."""
        carried = normal_form(self.carry(reader_axis), mode)
        return carried == normal_form(source_axis, mode) and self.preserves(reader_axis)


def read_through(op: TensorOp, operand: int, axes: Axes) -> Axes:
    """Rewrites terms over the axes of an op's result as terms over those of an operand."""
    return axes if lines_up(op, operand) else _read_through(operand_map(op, operand), *axes)


@by_identity
def _read_through(mapping: OperandMap, *axes: IterDomain) -> Axes:
    rebuild = substitution(mapping.read)
    return tuple(canonical(rebuild(axis) or axis) for axis in axes)


@by_identity
def _carry(axis: IterDomain, reader: Axes, source: Axes) -> IterDomain:
    carried = substitution(dict(zip(reader, source, strict=True)))(axis)
    assert carried is not None
    return carried
