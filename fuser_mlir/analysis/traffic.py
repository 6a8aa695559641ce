"""Counts the bytes that a computation must read and write, for sizes that are known."""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import prod

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    ReduceTapsOp,
    ScalarType,
    StandaloneOp,
    UpdateOp,
    type_of,
)

_Sizes = Mapping[str, int]


def stored_bytes(value: SSAValue, sizes: _Sizes) -> int:
    """Returns a tensor's size in memory.

    Expanded axes take none, and a scalar is passed by value.
    """
    value_type = type_of(value)
    return (
        0
        if isinstance(value_type, ScalarType)
        else _elements(value, sizes) * value_type.dtype.itemsize
    )


def bytes_read(fusion: Subgraph, sizes: _Sizes) -> dict[SSAValue, int]:
    """Returns, for each input tensor, at most how many of its bytes the outputs depend on.

    Only a reduction or a standalone op needs more elements of an operand than its result has. So a
    slice or a lookup in a table counts for its own size.
    """
    needed: Counter[SSAValue] = Counter({v: _elements(v, sizes) for v in fusion.outputs})
    for op in reversed(fusion.ops):
        result_elements = min(
            sum(needed[result] for result in op.results), _elements(op.result, sizes)
        )
        needs_all = result_elements and isinstance(op, AccumulatingOp | ReduceTapsOp | StandaloneOp)
        read = op.positions_read if isinstance(op, UpdateOp) else range(len(op.operands))
        for operand in (op.operands[position] for position in read):
            needed[operand] += _elements(operand, sizes) if needs_all else result_elements
    return {
        value: min(needed[value] * type_of(value).dtype.itemsize, stored_bytes(value, sizes))
        for value in fusion.inputs
        if needed[value] and not isinstance(value.type, ScalarType)
    }


def floor_bytes(fusion: Subgraph, sizes: _Sizes) -> int:
    """Outputs that are inputs, or views of them, cost nothing."""
    computed = Subgraph(fusion.ops, [value for value in fusion.outputs if fusion.definition(value)])
    return sum(bytes_read(computed, sizes).values()) + total_bytes(computed.outputs, sizes)


def total_bytes(values: Iterable[SSAValue], sizes: _Sizes) -> int:
    return sum(stored_bytes(value, sizes) for value in values)


def _elements(value: SSAValue, sizes: _Sizes) -> int:
    return prod(max(axis.extent.evaluate(sizes), 0) for axis in type_of(value).visible)


def varying_axes(value: SSAValue) -> int:
    """Counts the axes that are no broadcasts, which measures size without adding a guard."""
    return sum(not axis.is_broadcast for axis in type_of(value).visible)
