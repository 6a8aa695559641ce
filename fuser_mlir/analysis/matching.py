"""Recognizes constants and elementwise ops, for analyses and rewrites that look for a pattern."""

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import ConstantOp, ElementwiseOp, FullOp, type_of
from fuser_mlir.domain.tables.dtypes import Number


def row_of(op: object) -> str | None:
    """Returns the name of an elementwise op's row in the op table."""
    return op.ROW.name if isinstance(op, ElementwiseOp) else None


def elementwise(value: SSAValue, name: str) -> ElementwiseOp | None:
    """Returns the op that defines a value, if it is that row of the op table."""
    op = value.owner
    return op if isinstance(op, ElementwiseOp) and op.ROW.name == name else None


def constant_of(value: SSAValue) -> Number | None:
    return value.owner.value.value if isinstance(value.owner, ConstantOp) else None


def number_of(value: SSAValue) -> float | None:
    """Returns the value of a real constant, or of a tensor of rank 0 that is filled with one."""
    while isinstance(value.owner, FullOp) and not value.owner.type.visible:
        value = value.owner.operands[0]
    constant = constant_of(value)
    return None if constant is None or type_of(value).dtype.is_complex else constant.real
