"""Finds which run-time sizes a fusion gives values to, and which it mentions."""

from collections.abc import Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation

from fuser_mlir.analysis.named_sizes import named_sizes
from fuser_mlir.dialects.fuser import (
    ValueType,
    domain_of,
    type_of,
)
from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
from fuser_mlir.dialects.inspection import expressions
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.sizes import stride_symbol
from fuser_mlir.errors import FuserError


def bound_symbols(function: FuncOp) -> set[str]:
    """Returns the sizes that a call's arguments give values to."""
    types = [type_of(argument) for argument in function.args]
    names = [size.name for t in types for size in t.shape] + [t.data.symbol for t in types]
    return {name for name in names if name} | named_sizes(function)


def multiple_of_symbol(extent: Expr) -> tuple[str, int] | None:
    """Takes an extent such as `4 * C` or `C` apart."""
    name = (extent // extent.content).name if extent.terms else None
    return (name, extent.content) if name else None


def used_symbols(function: FuncOp) -> set[str]:
    """Returns the sizes that a function's types and ops mention."""
    ops = function.body.block.ops
    return set[str]().union(
        *map(type_symbols, function.body.block.arg_types), *map(op_symbols, ops)
    )


def stride_symbols(function: FuncOp) -> set[str]:
    """Returns the strides that a call gives values to: those of the input axes flagged `f`."""
    return {
        stride_symbol(argument.index, axis.position).text
        for argument in function.args
        for domain in [domain_of(argument)]
        for axis, flag in zip(domain.memory_order, domain.contiguity, strict=True)
        if flag is False and isinstance(axis, Base)
    }


@by_identity
def type_symbols(value_type: Attribute) -> set[str]:
    axes = value_type.logical if isinstance(value_type, ValueType) else ()
    return {name for axis in axes for name in axis.size.symbols}


def op_symbols(op: Operation) -> set[str]:
    numbers = list(expressions(op))
    if isinstance(domain := op.properties.get("domain"), DomainAttr):
        numbers += [number for step in domain.data.steps for number in step.numbers]
    of_types = [type_symbols(result.type) for result in op.results]
    return {name for number in numbers for name in number.symbols}.union(*of_types)


def verify_example(function: FuncOp, example: Mapping[str, int]) -> None:
    """Raises unless these could be run-time sizes of the function."""
    known = bound_symbols(function)
    extents = {size.name for argument in function.args for size in type_of(argument).shape}
    for name, value in example.items():
        if name not in known:
            has = f"its sizes are {', '.join(sorted(known))}" if known else "it has none"
            raise FuserError(f"the fusion has no run-time size {name}: {has}")
        if value < 0 and name in extents:
            raise FuserError(f"{name} is the extent of an input, so it cannot be {value}")
