"""Changes the axes and sizes of tensors in place."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import Rewriter

from fuser_mlir.dialects.fuser import TensorType, definition, domain_of, set_domain, type_of
from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
from fuser_mlir.dialects.syntax.attributes import Index, Indices
from fuser_mlir.domain.axes.iter_domain import Base, broadcast_axis, substitution
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.symbolic.expr import Expr


def retype(value: SSAValue, domain: TensorDomain) -> SSAValue:
    """Gives a tensor and its siblings a domain with other logical axes. Returns the new value."""
    op = definition(value)
    for sibling in op.results if op else (value,):
        new_type = TensorType.of(domain.logical, type_of(sibling).dtype)
        new = Rewriter.replace_value_with_new_type(sibling, new_type)
        value = new if sibling is value else value
    set_domain(value, domain)
    return value


def replace_axes(value: SSAValue, axes: Sequence[Base]) -> SSAValue:
    """Puts other axes in the place of a tensor's logical ones. Its schedule keeps its structure."""
    old = domain_of(value)
    new = tuple(axis.at(position) for position, axis in enumerate(axes))
    if new == old.logical:
        return value
    return retype(value, old.map_axes(substitution(dict(zip(old.logical, new, strict=True)))))


def substitute_sizes(function: FuncOp, values: Mapping[str, Expr]) -> None:
    """Replaces size symbols in every type, domain and parameter of a function."""
    if values:
        map_sizes(function, lambda size: size.substitute(values))


def map_sizes(function: FuncOp, replace: Callable[[Expr], Expr]) -> None:
    """Replaces each symbolic integer in the types, domains and parameters of a function."""

    @cache
    def substituted(attribute: Attribute) -> Attribute:
        match attribute:
            case Index():
                return Index(replace(attribute.data))
            case Indices():
                return Indices(replace_all(attribute.data))
            case DomainAttr(data=clauses):
                steps = tuple(
                    step._replace(numbers=replace_all(step.numbers)) for step in clauses.steps
                )
                return DomainAttr(
                    clauses._replace(root=clauses.root and replace_all(clauses.root), steps=steps)
                )
            case TensorType():
                return TensorType.of(list(map(axis, attribute.logical)), attribute.dtype)
        return attribute

    def replace_all(numbers: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(map(replace, numbers))

    def axis(old: Base) -> Base:
        size = replace(old.size)
        return broadcast_axis(0, size) if old.is_broadcast else Base(0, size, old.kind)

    ops = list(function.body.block.ops)
    for op in ops:
        op.properties = {name: substituted(item) for name, item in op.properties.items()}
    if function.arg_attrs:
        function.arg_attrs = ArrayAttr(
            DictionaryAttr({name: substituted(item) for name, item in entry.data.items()})
            for entry in function.arg_attrs
        )
    for value in (*function.args, *(result for op in ops for result in op.results)):
        if (new_type := substituted(value.type)) != value.type:
            Rewriter.replace_value_with_new_type(value, new_type)
    function.update_function_type()
