"""Finds the sums that can run beside a maximum, although their terms depend on it.

    peak = max(x)
    sum(exp(x - peak) * y)

Such a sum is proportional to `exp(-peak)`. So it can use the peak of the elements so far, if it is
rescaled whenever that rises.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from fuser_mlir.analysis.matching import number_of, row_of
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    ContractOp,
    CopyOp,
    ExpandOp,
    LibraryProductOp,
    ReduceOp,
    TensorOp,
    ViewOp,
    describe,
)

Path = tuple[tuple[TensorOp, int], ...]
"""A path leads from a tensor back to another one, through these operands of these ops."""


class Weights(NamedTuple):
    """The op computes `exp((scores - peak) * scale)`, where `peak` is the maximum of the scores."""

    op: TensorOp
    peak: ReduceOp
    scale: float
    is_guarded: bool
    """A peak of -inf then counts as 0, so that its row has weights of 0 and not of NaN."""
    to_scores: Path
    to_peak: Path


class Dependents(NamedTuple):
    weights: list[Weights]
    sums: dict[TensorOp, Path]
    """Each of these comes with a path to the peak."""


def weights_of(op: TensorOp) -> Weights | None:
    if row_of(op) != "exp":
        return None
    path, scale, shift = [(op, 0)], 1.0, op.operands[0].owner
    if isinstance(shift, TensorOp) and row_of(shift) == "mul":
        path, scale = [*path, (shift, 0)], number_of(shift.operands[1]) or 0
        shift = shift.operands[0].owner
    if not isinstance(shift, TensorOp) or row_of(shift) != "sub" or not 0 < scale < inf:
        return None
    steps, spread, is_guarded = [(shift, 1)], list[tuple[int, ...]](), False
    while not isinstance(source := steps[-1][0].operands[steps[-1][1]].owner, ReduceOp):
        if not isinstance(source, TensorOp):
            return None
        if isinstance(source, BroadcastOp):
            spread.append(source.axes.data)
        elif not isinstance(source, ExpandOp | CopyOp) and not is_guard(source):
            return None
        is_guarded |= is_guard(source)
        steps.append((source, len(source.operands) - 1))
    reduced = source.type.reduced_positions
    is_first = steps[-1][0].operands[steps[-1][1]] is source.results[0]
    is_peak = source.combiner.data in ("max", "max_sum_exp") and is_first
    if not is_peak or list(source.operands) != [shift.operands[0]] or spread != [reduced]:
        return None
    return Weights(op, source, scale, is_guarded, (*path, (shift, 0)), (*path, *steps))


def is_guard(op: TensorOp) -> bool:
    """Matches `where(x == -inf, 0, x)`."""
    if row_of(op) != "where" or not isinstance(test := op.operands[0].owner, TensorOp):
        return False
    return (
        row_of(test) == "eq"
        and test.operands[0] is op.operands[2]
        and (number_of(test.operands[1]), number_of(op.operands[1])) == (-inf, 0)
    )


def dependents(peak: TensorOp, results: Sequence[TensorOp]) -> Dependents | str:
    """Checks the ops that leave the loop of a running peak. A text says why it cannot run."""
    if not isinstance(peak, ReduceOp) or peak.combiner.data != "max":
        return "only a maximum can be read while it runs"
    found = Dependents([], {})
    paths: dict[object, Path | None] = {peak: None}
    """An op that depends on the peak has a path if it is proportional to `exp(-peak)`."""
    last = set(results) - {peak}
    assert peak.parent is not None
    for op in peak.parent.ops:
        tainted = [n for n, operand in enumerate(op.operands) if operand.owner in paths]
        if not tainted or not isinstance(op, TensorOp):
            continue
        weights, inner = weights_of(op), paths[op.operands[tainted[0]].owner]
        is_weighted = all(paths[op.operands[n].owner] for n in tainted)
        if weights and weights.peak is peak:
            found.weights.append(weights)
            paths[op] = weights.to_peak
        elif inner and is_weighted and _is_linear(op, tainted, op in last):
            paths[op] = ((op, tainted[0]), *inner)
        else:
            paths[op] = None
        if op in last:
            if not (path := paths[op]) or not _is_sum(op):
                return f"{describe(op.result)} is no sum of terms with a factor exp(x - max(x))"
            found.sums[op], paths[op] = path, None
    if len({(each.scale, each.is_guarded) for each in found.weights}) > 1:
        return "its exponentials differ in their scales"
    return found


def _is_sum(op: TensorOp) -> bool:
    is_added = isinstance(op, ReduceOp) and op.combiner.data == "add"
    return is_added or isinstance(op, ContractOp | LibraryProductOp)


def _is_linear(op: TensorOp, operands: list[int], may_sum: bool) -> bool:
    """Returns whether a factor of all these operands is one of the result."""
    if _is_sum(op):
        return may_sum and len(operands) == 1 and len(op.operands) <= 2
    if isinstance(op, CastOp | CopyOp | ViewOp):
        return op.type.dtype.is_float
    zeros = [n for n, operand in enumerate(op.operands) if number_of(operand) == 0]
    match row_of(op):
        case "mul":
            return len(operands) == 1
        case "div" | "neg":
            return operands == [0]
        case "add" | "sub":
            return operands == [0, 1]
        case "fma":
            return operands in ([0, 2], [1, 2])
        case "where":
            return 0 not in operands and {*operands, *zeros} >= {1, 2}
        case _:
            return False
