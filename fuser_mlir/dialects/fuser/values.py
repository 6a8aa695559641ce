"""Reads and changes what the IR says about one tensor."""

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from fuser_mlir.dialects.fuser.domain_attr import DomainAttr, decode, encode
from fuser_mlir.dialects.fuser.tensor_op import TensorOp
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.errors import FuserError

DOMAIN = "fuser.domain"


def domain_of(value: SSAValue) -> TensorDomain:
    if isinstance(value, BlockArgument):
        attributes = _function_of(value).arg_attrs
        attribute = attributes.data[value.index].data.get(DOMAIN) if attributes else None
    else:
        attribute = value.owner.properties.get("domain") if isinstance(value, OpResult) else None
    if attribute is not None and not isinstance(attribute, DomainAttr):
        raise FuserError(f"expected a #fuser.domain, not {attribute}")
    return decode(attribute and attribute.data, type_of(value).logical)


def set_domain(value: SSAValue, domain: TensorDomain) -> None:
    """Gives a value, and its siblings, a domain over the logical axes that it already has."""
    clauses = encode(domain)
    if isinstance(value.owner, TensorOp):
        value.owner.update(domain=clauses)
        return
    assert isinstance(value, BlockArgument)
    function = _function_of(value)
    if not clauses and function.arg_attrs is None:
        return
    entries = list(function.arg_attrs or ())
    entries += [DictionaryAttr({})] * (len(function.args) - len(entries))
    others = {key: item for key, item in entries[value.index].data.items() if key != DOMAIN}
    entries[value.index] = DictionaryAttr(
        others | ({DOMAIN: DomainAttr(clauses)} if clauses else {})
    )
    function.arg_attrs = ArrayAttr(entries) if any(entry.data for entry in entries) else None


def definition(value: SSAValue) -> TensorOp | None:
    """Returns the op that computes a tensor, or `None` for an input."""
    return value.owner if isinstance(value.owner, TensorOp) else None


def describe(value: SSAValue) -> str:
    """Returns the tensor's name for a message."""
    if value.name_hint:
        return f"%{value.name_hint}"
    if isinstance(value, BlockArgument):
        return f"input {value.index}"
    assert isinstance(value.owner, Operation)
    return f"the result of {value.owner.name}"


def _function_of(argument: BlockArgument) -> FuncOp:
    function = argument.block.parent_op()
    assert isinstance(function, FuncOp)
    return function
