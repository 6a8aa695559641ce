"""Several passes share these edits of a kernel's ops."""

from collections.abc import Mapping, Sequence

from xdsl.ir import Block, Operation

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.syntax.attributes import Conditions, Index, Indices
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import IntLike


def substitute_counters(root: Operation, values: Mapping[str, IntLike]) -> None:
    for op in ops_within(root, Operation):
        for name, attribute in op.properties.items():
            if isinstance(attribute, Index):
                op.properties[name] = Index(attribute.data.substitute(values))
            elif isinstance(attribute, Indices):
                op.properties[name] = Indices(tuple(e.substitute(values) for e in attribute.data))
            elif isinstance(attribute, Conditions):
                op.properties[name] = Conditions(
                    tuple(c.substitute(values) for c in attribute.data)
                )


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def move_ops(source: Block, before: Operation) -> None:
    assert before.parent is not None
    for op in list(source.ops):
        op.detach()
        before.parent.insert_op_before(op, before)


def keep_conditions(branch: loop.IfOp, conditions: Sequence[Condition]) -> None:
    """Drops the branch's other conditions. With none left, its body takes its place."""
    if conditions:
        branch.update(conditions=tuple(conditions))
    else:
        move_ops(branch.then.block, branch)
        erase(branch)
