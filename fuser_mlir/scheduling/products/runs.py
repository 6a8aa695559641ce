"""Relates a stage that works on short *runs* of a product's columns to the sums.

A block's scale stands for a run of columns, and a byte of 4-bit floats for two. That number is the
*grain* of the stage. A thread holds pairs of neighbouring sums, and four lanes hold whole runs, so
such a stage can join the epilogue if it reads only the columns that its elements stand for.
"""

from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import IterDomain, Merge, Split, bases, split
from fuser_mlir.domain.axes.simplified import simplified
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.target.instructions import PAIR

RUNS = (8, 16, 32, 64, 128)
"""These lengths give each of the four lanes an equal part."""


def grain_of(columns: IterDomain | None, whole: Expr) -> int | None:
    """Returns how many of the product's columns an element stands for, if that is an integer."""
    if columns is None or columns.extent == whole:
        return columns and 1
    own, count = columns.extent.constant, whole.constant
    return count // own if own and count and count % own == 0 else None


def coarsened(columns: IterDomain, factor: int) -> IterDomain:
    """Returns the axis that counts runs of this many elements."""
    return columns if factor == 1 else canonical(split(columns, factor)[0])


def paired(pairs: IterDomain) -> IterDomain:
    """Undoes `coarsened` by a factor of 2, and leaves any other axis alone."""
    is_halved = isinstance(pairs, Split) and not pairs.is_inner and pairs.inner_extent == PAIR
    return pairs.inputs[0] if is_halved else pairs


def counts_alike(first: IterDomain, second: IterDomain, runs: int) -> bool:
    """Returns whether two axes fall into the same runs, if each is cut into this many."""
    own, theirs = (coarsened(axis, axis.extent.offset // runs) for axis in (first, second))
    return simplified(own) == simplified(theirs)


def reduces_runs(columns: IterDomain | None) -> bool:
    """Returns whether just the innermost of the axes that make up the columns is reduced."""
    if not isinstance(columns, Merge) or any(base.is_reduction for base in bases([columns.outer])):
        return False
    return not columns.inner.inputs and columns.inner.is_reduction


def unreduced(columns: IterDomain) -> IterDomain:
    """Returns what a stage's result has of its columns."""
    return columns.inputs[0] if reduces_runs(columns) else columns
