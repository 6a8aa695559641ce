"""These helpers look at ops of any dialect. They are quick, since passes use them everywhere."""

from collections.abc import Iterable
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects.syntax.attributes import Conditions, Index, Indices
from fuser_mlir.domain.symbolic.expr import Expr

Op = TypeVar("Op", bound=Operation)


def ops_within(root: Operation | Block, op_type: type[Op] | tuple[type[Op], ...]) -> list[Op]:
    """Returns the ops of a type in program order, with `root` if it is one.

    This replaces xDSL's `walk`, which is slow where regions nest deeply.
    """
    found: list[Op] = []

    def visit(op: Operation | None) -> None:
        while op is not None:
            if isinstance(op, op_type):
                found.append(op)
            for region in op.regions:
                for block in region.blocks:
                    visit(block.first_op)
            op = None if op is root else op.next_op

    visit(root.first_op if isinstance(root, Block) else root)
    return found


def users_of(value: SSAValue) -> list[Operation]:
    """Lists the op of each use. The list stays as it is while the uses change."""
    return [use.operation for use in value.uses]


def expressions(op: Operation) -> Iterable[Expr]:
    """Yields the symbolic integers among an op's own parameters."""
    for attribute in op.properties.values():
        if isinstance(attribute, Index):
            yield attribute.data
        elif isinstance(attribute, Indices):
            yield from attribute.data
        elif isinstance(attribute, Conditions):
            yield from (condition.value for condition in attribute.data)


def signature(op: Operation) -> tuple[object, ...]:
    """Returns all that an op is, apart from its regions and the values that it is connected to."""
    types = [value.type for value in (*op.operands, *op.results)]
    named = (*op.properties, *op.properties.values(), *op.attributes, *op.attributes.values())
    return (type(op), len(op.results), *types, *named)
