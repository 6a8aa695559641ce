"""Finds the sizes that a fusion computes from its scalars, and the ops that compute them."""

from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import NameSizeOp, ScalarType, TensorOp
from fuser_mlir.dialects.locations import blame
from fuser_mlir.errors import FuserError


def named_sizes(function: FuncOp) -> set[str]:
    return {op.symbol.data for op in function.body.block.ops if isinstance(op, NameSizeOp)}


def size_math(function: FuncOp) -> Subgraph:
    """Returns each `fuser.name_size`, and all that it depends on."""
    needed: set[object] = set()
    ops: list[TensorOp] = []
    for op in reversed(function.body.block.ops):
        if isinstance(op, TensorOp) and (op in needed or isinstance(op, NameSizeOp)):
            ops.append(op)
            needed.update(operand.owner for operand in op.operands)
    fusion = Subgraph(ops[::-1], [])
    if not all(isinstance(value.type, ScalarType) for value in fusion.inputs):
        with blame(ops[0]):
            raise FuserError("a size can be computed from scalars, but not from a tensor")
    return fusion
