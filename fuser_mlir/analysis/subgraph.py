"""Views a set of tensor ops as one computation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    ProductOp,
    ReduceOp,
    StandaloneOp,
    TensorOp,
    UpdateOp,
)


class Subgraph:
    """This is a whole function, or a candidate for a segment. `ops` are in topological order."""

    def __init__(self, ops: Sequence[TensorOp], outputs: Sequence[SSAValue]) -> None:
        self.ops = list(ops)
        self.outputs = list(dict.fromkeys(outputs))
        self._members = set(ops)

    @staticmethod
    def of(function: FuncOp) -> Subgraph:
        returned = function.get_return_op()
        ops = [op for op in function.body.block.ops if isinstance(op, TensorOp)]
        updates = [op.result for op in ops if isinstance(op, UpdateOp)]
        viewed = [op.source for op in function.body.block.ops if isinstance(op, host.ViewOp)]
        return Subgraph(ops, [*(returned.operands if returned else ()), *viewed, *updates])

    @staticmethod
    def around(value: SSAValue) -> Subgraph:
        return Subgraph.of(function_of(value))

    def downstream_of(self, sources: Iterable[object]) -> set[object]:
        """Returns these ops, and all that are computed from them."""
        found = set(sources)
        for op in self.ops:
            if any(operand.owner in found for operand in op.operands):
                found.add(op)
        return found

    def definition(self, value: SSAValue) -> TensorOp | None:
        """Returns the op that computes a tensor, or `None` for an input of this subgraph."""
        owner = value.owner
        return owner if isinstance(owner, TensorOp) and owner in self._members else None

    @cached_property
    def inputs(self) -> list[SSAValue]:
        operands = (operand for op in self.ops for operand in op.operands)
        return list(dict.fromkeys(value for value in operands if not self.definition(value)))

    @cached_property
    def reductions(self) -> list[ReduceOp]:
        return [op for op in self.ops if isinstance(op, ReduceOp)]

    @cached_property
    def accumulations(self) -> list[AccumulatingOp]:
        """These are the reductions, scans, sorts and scatters."""
        return [op for op in self.ops if isinstance(op, AccumulatingOp)]

    @cached_property
    def standalone_ops(self) -> list[StandaloneOp]:
        """These are the library calls and the collectives."""
        return [op for op in self.ops if isinstance(op, StandaloneOp)]

    @cached_property
    def products(self) -> list[ProductOp]:
        return [op for op in self.ops if isinstance(op, ProductOp)]

    @cached_property
    def updates(self) -> list[UpdateOp]:
        return [op for op in self.ops if isinstance(op, UpdateOp)]

    @cached_property
    def output_ops(self) -> list[TensorOp]:
        return list(dict.fromkeys(op for value in self.outputs if (op := self.definition(value))))

    def uses(self, value: SSAValue) -> list[tuple[TensorOp, int]]:
        """Returns the consumers and their operand positions, in program order."""
        return self._uses.get(value, [])

    @cached_property
    def _uses(self) -> dict[SSAValue, list[tuple[TensorOp, int]]]:
        uses: dict[SSAValue, list[tuple[TensorOp, int]]] = {}
        for op in self.ops:
            for position, operand in enumerate(op.operands):
                uses.setdefault(operand, []).append((op, position))
        return uses


def function_of(value: SSAValue) -> FuncOp:
    owner = value.block if isinstance(value, BlockArgument) else value.owner
    function = owner.parent_op()
    assert isinstance(function, FuncOp)
    return function
