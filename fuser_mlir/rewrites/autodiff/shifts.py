"""Finds the shifts that cancel, and so have no gradient.

    e = exp(x - m)
    e / sum(e)        and        m + log(sum(e))

are the same for any `m`. Its gradient would be a sum of roundings, and take two reductions to find.
The proof adds an amount `c` to the shift, and follows what that does to each later value.
"""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.matching import elementwise, number_of, row_of
from fuser_mlir.dialects import fuser
from fuser_mlir.dialects.fuser import TensorOp, type_of

_SAME_ELEMENTS = (fuser.CastOp, fuser.CopyOp, fuser.ExpandOp, fuser.SegmentSetOp)


class _Effect(NamedTuple):
    """The value gains `times * c`, or if it `scales`, is multiplied by the exponential of that."""

    scales: bool
    times: int
    axes: tuple[int | None, ...]
    """For each of the value's axes, this has the axis of `c` that runs along it."""


class _Unknown(Exception):
    """The shift changes a value in some other way."""


def cancelling_shifts(
    ops: Sequence[TensorOp], results: Container[SSAValue], active: Container[SSAValue]
) -> set[SSAValue]:
    """Returns the shifts on which none of the `results` depends. `ops` compute those."""
    order = {op: position for position, op in enumerate(ops)}
    found: set[SSAValue] = set()
    for op in ops:
        if row_of(op) == "exp" and (difference := elementwise(op.operands[0], "sub")):
            for shift in reversed(list(_sources(difference.operands[1]))):
                if shift in found or (shift in active and _cancels(shift, order, results, active)):
                    found.add(shift)
                    break
    return found


def _sources(value: SSAValue) -> Iterator[SSAValue]:
    yield value
    while isinstance(op := value.owner, (*_SAME_ELEMENTS, fuser.BroadcastOp)):
        yield (value := op.operands[0])


def _cancels(
    shift: SSAValue,
    order: dict[TensorOp, int],
    results: Container[SSAValue],
    active: Container[SSAValue],
) -> bool:
    shape = type_of(shift).shape
    effects = {shift: _Effect(False, 1, tuple(None if n == 1 else d for d, n in enumerate(shape)))}
    pending: set[TensorOp] = set()
    value: SSAValue | None = shift
    while value is not None:
        if value in results:
            return False
        users = (use.operation for use in value.uses)
        pending.update(op for op in users if isinstance(op, TensorOp) and op in order)
        value = None
        while pending and value is None:
            pending.remove(op := min(pending, key=order.__getitem__))
            if not any(result in active for result in op.results):
                continue
            try:
                effect = _effect_of(op, [effects.get(operand) for operand in op.operands])
            except _Unknown:
                return False
            if effect.times:
                effects[value := op.result] = effect
    return True


def _effect_of(op: TensorOp, operands: Sequence[_Effect | None]) -> _Effect:
    if isinstance(op, fuser.ElementwiseOp):
        return _of_elementwise(op, operands)
    first, *others = operands
    if first is None or any(others):
        raise _Unknown
    axes = list(first.axes)
    if isinstance(op, fuser.BroadcastOp):
        for position in sorted(op.axes.data):
            axes.insert(position, None)
    elif isinstance(op, fuser.SqueezeOp | fuser.ReduceOp):
        axes = _remaining(op, first)
    elif isinstance(op, fuser.PermuteOp):
        axes = [axes[position] for position in op.order.data]
    elif isinstance(op, fuser.GatherOp) and axes[op.axis.data] is None:
        pass
    elif isinstance(op, fuser.MatmulOp) and first.scales and axes[-1] is None:
        if len(op.type.shape) != len(axes):
            raise _Unknown
    elif not isinstance(op, _SAME_ELEMENTS):
        raise _Unknown
    return first._replace(axes=tuple(axes))


def _remaining(op: fuser.SqueezeOp | fuser.ReduceOp, effect: _Effect) -> list[int | None]:
    if isinstance(op, fuser.SqueezeOp):
        gone = op.axes.data
    elif op.combiner.data == "add" and effect.scales:
        gone = [axis.position for axis in op.type.logical if axis.is_reduction]
    else:
        raise _Unknown
    if any(effect.axes[position] is not None for position in gone):
        raise _Unknown
    return [axis for position, axis in enumerate(effect.axes) if position not in gone]


_SIGNS = {
    **{"add": (False, 1, 1), "sub": (False, 1, -1), "neg": (False, -1), "exp": (False, 1)},
    **{"mul": (True, 1, 1), "div": (True, 1, -1), "reciprocal": (True, -1), "log": (True, 1)},
}
"""Each of these says whether the op's operands must be scaled, and how each of them counts."""


def _of_elementwise(op: fuser.ElementwiseOp, operands: Sequence[_Effect | None]) -> _Effect:
    changed = [effect for effect in operands if effect]
    name, rank = op.ROW.name, len(op.type.shape)
    layouts = {effect.axes or (None,) * rank for effect in changed}
    if len(layouts) > 1:
        raise _Unknown
    (axes,) = layouts
    if name == "where" and changed[0].scales and _keeps_scale(op):
        return changed[0]._replace(axes=axes)
    if name not in _SIGNS or any(effect.scales != _SIGNS[name][0] for effect in changed):
        raise _Unknown
    scales, *signs = _SIGNS[name]
    times = sum(sign * effect.times for sign, effect in zip(signs, operands, strict=True) if effect)
    return _Effect(bool(scales) != (name in ("exp", "log")), times, axes)


def _keeps_scale(choice: TensorOp) -> bool:
    return 0 in map(number_of, choice.operands[1:]) or unguarded(choice.result) is not choice.result


def unguarded(total: SSAValue) -> SSAValue:
    """Looks through `where(total == 0, 1, total)`, which guards a row that is hidden whole."""
    choice = elementwise(total, "where")
    test = choice and elementwise(choice.operands[0], "eq")
    if not choice or not test or test.operands[0] is not choice.operands[2]:
        return total
    is_guard = number_of(test.operands[1]) == 0 and number_of(choice.operands[1]) == 1
    return choice.operands[2] if is_guard else total
