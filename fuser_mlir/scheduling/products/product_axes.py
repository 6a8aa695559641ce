"""Sorts the axes of a product into its batch, its rows, its columns and its terms."""

from typing import NamedTuple

from fuser_mlir.analysis.scaled_blocks import scaled_blocks
from fuser_mlir.analysis.stages import Read, Stage
from fuser_mlir.dialects.fuser import (
    ProductOp,
    ReduceOp,
    TensorOp,
    type_of,
)
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import (
    AxisMap,
    Base,
    IterDomain,
    Merge,
    Resize,
    bases,
    history,
    merge_all,
    substitution,
)
from fuser_mlir.scheduling.common.loads import is_whole, uncovered_axes
from fuser_mlir.scheduling.common.memory_order import output_order
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.products.layouts import is_one_run
from fuser_mlir.scheduling.products.runs import (
    paired,
)
from fuser_mlir.target.instructions import PAIR


class Axes(NamedTuple):
    """These terms over a tensor's logical axes stand for the product's, where it has them."""

    batch: IterDomain | None
    rows: IterDomain | None
    columns: IterDomain | None
    terms: IterDomain | None = None
    blocks: IterDomain | None = None
    """The sum then has blocks of `terms`, which are scaled and added by a reduction."""


class Product(NamedTuple):
    op: ProductOp
    axes: Axes
    left: int
    """This operand has the rows, and the other one the columns."""
    total: tuple[Stage, Axes] | None = None
    """This reduction adds the blocks, if there are any."""

    def operand_axes(self, operand: int) -> Axes:
        return Axes(*(on_operand(self.op, operand, axis) for axis in self.axes))


def _varies(op: TensorOp, operand: int, axis: Base) -> bool:
    return on_operand(op, operand, axis) is not None


def on_operand(op: TensorOp, operand: int, axis: IterDomain | None) -> IterDomain | None:
    visible = type_of(op.operands[operand]).visible
    own: AxisMap = {
        logical: None
        if root is None or visible[root.position].is_broadcast
        else visible[root.position]
        for logical, root in zip(op.type.logical, op.root(operand).logical, strict=True)
        if root is None or isinstance(root, Base)
    }
    return axis and substitution(own)(axis)


def oriented(stage: Stage, candidate: Candidate) -> Product:
    """The columns are what lies innermost in the first output, if one operand alone has that."""
    op = stage.op
    assert isinstance(op, ProductOp)
    blocks = scaled_blocks(op) if stage.consumers else None
    kept = [a for a in op.type.logical if not a.is_reduction and not a.is_broadcast and a != blocks]
    readers = [
        (reader, read) for reader, read in stage.consumers if not isinstance(reader.op, ReduceOp)
    ]
    innermost = [axis for axis in output_order(stage) if axis in kept][-1:]
    for reader, read in readers[:1]:
        innermost = bases(map(read.mapping.carry, output_order(reader)[-1:]))
    right = int(all(axis not in kept or _varies(op, 1, axis) for axis in innermost))

    def longest_run(operand: int) -> list[Base]:
        own = [a for a in kept if _varies(op, operand, a) and not _varies(op, 1 - operand, a)]
        runs = (own[start:] for start in range(len(own)))
        tensor = op.operands[operand]
        fits = (
            run
            for run in runs
            if is_one_run(tensor, on_operand(op, operand, merge_all(run)), candidate)
        )
        return next(fits, own[-1:])

    rows, columns = longest_run(1 - right), longest_run(right)
    batch = [axis for axis in kept if axis not in rows and axis not in columns]
    terms = op.type.reduced
    groups = (merge_all(axes) if axes else None for axes in (batch, rows, columns, terms))
    axes = Axes(*groups)._replace(blocks=blocks)
    if blocks is None:
        return Product(op, axes, 1 - right)
    total = stage.consumers[0][0]
    alike = substitution(dict(zip(op.type.visible, total.domain.logical, strict=True)))
    return Product(
        op, axes, 1 - right, (total, Axes(*(a and alike(a) for a in axes._replace(terms=None))))
    )


def sibling_of(
    stage: Stage, read: Read, reader: Axes, first: Product, grain: int
) -> Product | None:
    op = stage.op
    assert isinstance(op, ProductOp)
    batch, rows, columns = (axis and unshifted(read.mapping.carry(axis)) for axis in reader[:3])
    columns = columns and paired(columns) if grain == PAIR else columns
    terms = merge_all(op.type.reduced)
    axes = Axes(batch, rows, columns, terms)
    if grain > 1 and not (first.axes.columns and is_whole(columns, first.axes.columns.extent)):
        return None
    steps = history(axis for axis in axes if axis)
    if not all(isinstance(step, Base | Merge) and not step.is_broadcast for step in steps):
        return None
    for left in (first.left, 1 - first.left):
        apart = not on_operand(op, left, axes.columns) and not on_operand(op, 1 - left, axes.rows)
        if apart and not uncovered_axes(op.result, axes):
            return Product(op, axes, left)
    return None


def unshifted(term: IterDomain) -> IterDomain:
    """Drops the slices and pads that move an axis and keep its extent."""
    shifts = (a for a in history([term]) if isinstance(a, Resize) and a.extent == a.source.extent)
    return canonical(substitution({shift: shift.source for shift in shifts})(term) or term)
