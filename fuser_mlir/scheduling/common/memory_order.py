"""Finds the order of axes in memory, and the loop order in which a stage reads sequentially."""

from xdsl.ir import SSAValue

from fuser_mlir.analysis.stages import Read, Stage
from fuser_mlir.dialects.fuser import ScatterIntoOp, domain_of
from fuser_mlir.domain.axes.iter_domain import Base, bases


def stored_axes(tensor: SSAValue) -> list[Base]:
    """Returns the logical axes that take up memory, outermost first."""
    order = bases(domain_of(tensor).memory_order)
    return [axis for axis in order if not axis.is_broadcast and not axis.is_reduction]


def output_order(stage: Stage) -> list[Base]:
    """Returns the stage's axes, without broadcasts, in the order of its result in memory."""
    if isinstance(stage.op, ScatterIntoOp):  # it loops over its index tensor
        return [axis for axis in stage.domain.logical if axis.is_reduction]
    return [axis for axis in bases(stage.domain.memory_order) if not axis.is_broadcast]


def varying_axes(read: Read) -> int:
    """Counts the reader's axes along which the read moves through its source."""
    return sum(not axis.is_broadcast for axis in read.axes)


def widest_reads(stage: Stage) -> list[Read]:
    """Returns the reads that move the most data, because they vary along the most axes."""
    most = max(map(varying_axes, stage.reads), default=0)
    return [read for read in stage.reads if varying_axes(read) == most > 0]


def read_order(stage: Stage, read: Read) -> list[Base]:
    """Returns the stage's axes in the order of the source's memory, outermost first.

    An axis that the read does not vary along stays in front of the axis that it precedes.
    """
    layout = bases(domain_of(read.source).memory_order)
    depth, ranked = len(layout), []
    for axis, walked in reversed(list(zip(stage.domain.logical, read.axes, strict=True))):
        if not walked.is_broadcast:
            depth = max(layout.index(base) for base in bases([walked]) if not base.is_broadcast)
        if not axis.is_broadcast:
            ranked.append((depth, axis.position, axis))
    return [axis for _, _, axis in sorted(ranked)]
