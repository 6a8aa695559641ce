"""Several passes share these edits of a kernel's ops."""

from collections.abc import Callable, Collection, Mapping, Sequence

from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.inspection import expressions, ops_within
from fuser_mlir.dialects.syntax.attributes import Conditions, Index, Indices
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, IntLike, expr
from fuser_mlir.lowering.kernel import Op, accesses_of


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


def needed_for(root: Block, is_wanted: Callable[[Operation], bool]) -> set[object]:
    """Returns the wanted effects in a block, with the ops that they use and that enclose them."""
    needed: set[object] = set()
    used_symbols: set[str] = set()
    for op in reversed(ops_within(root, Operation)):
        if isinstance(op, loop.BindOp):
            is_needed = op.counter.data in used_symbols
        else:
            is_needed = op in needed if op.results or op.regions else is_wanted(op)
        if is_needed:
            needed.update([op, op.parent_op(), *(operand.owner for operand in op.operands)])
            used_symbols.update(name for value in expressions(op) for name in value.symbols)
    return needed


def clone_only(op: Op, kept: set[object], copies: dict[SSAValue, SSAValue]) -> Op:
    """Clones an op, and keeps in its regions only the ops in `kept`."""
    copy = op.clone_without_regions(copies)
    for old, new in zip(op.regions, copy.regions, strict=True):
        new.add_block(Block(clone_only(o, kept, copies) for o in old.block.ops if o in kept))
    return copy


def add_slots(
    declaration: loop.BufferOp, count: int, slot: Expr, without: Collection[str] = ()
) -> None:
    """Gives a buffer a leading axis of slots, and drops those that the counters `without` walk."""
    kept = [axis for axis, index in enumerate(declaration.at.data) if index.text not in without]
    shape, at = ([each.data[axis] for axis in kept] for each in (declaration.shape, declaration.at))
    declaration.update(shape=(expr(count), *shape), at=(ZERO, *at))
    for access in accesses_of(declaration.buffer):
        access.update(at=(slot, *(access.at.data[axis] for axis in kept)))
