"""These primitives put a copy next to a tensor."""

from collections.abc import Collection
from dataclasses import replace

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, OpResult, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import function_of
from fuser_mlir.dialects.fuser import (
    CopyOp,
    LibraryProductOp,
    TensorOp,
    UpdateOp,
    definition,
    domain_of,
    set_domain,
)
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.replay import replay_domains, replay_layout
from fuser_mlir.domain.axes.tensor_domain import MemoryType, TensorDomain, dense
from fuser_mlir.rewrites.schedule.tensor_cores import expose_sums


def cache_after(tensor: SSAValue, consumers: Collection[Operation] = ()) -> SSAValue:
    """Makes a copy in registers that the consumers, by default all, read instead of the tensor.

    It inherits the tensor's memory order but not its loop transforms.
    """
    users = {use.operation for use in tensor.uses if isinstance(use.operation, TensorOp)}
    if not users or not users.issuperset(consumers):
        raise schedule_error(tensor, "cache_after needs consumers, and each must use the tensor")
    _check_not_inlined(tensor, "cache_after")
    cache = _copy(tensor, "cache")
    laid_out = replay_layout(domain_of(tensor), domain_of(cache))
    set_domain(cache, _in_registers(laid_out))
    chosen = set(consumers) or users
    tensor.replace_uses_with_if(cache, lambda use: use.operation in chosen and not _writes(use))
    return cache


def cache_before(tensor: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Computes into registers and copies from there. Returns the cache, then the copy.

    The copy takes the tensor's place, with its layout and memory. Both keep its loops. The cache of
    a `matmul` or a `linear` holds the sums, before any bias and rounding.
    """
    op = definition(tensor)
    if op is None:
        raise schedule_error(tensor, "an input cannot be cached before: nothing computes it")
    if isinstance(op, LibraryProductOp):
        return expose_sums(op)
    domain = domain_of(tensor)
    copies = [_take_place(result, domain, list(result.uses)) for result in op.results]
    set_domain(tensor, _in_registers(domain))
    function_of(tensor).update_function_type()
    assert isinstance(tensor, OpResult)
    return tensor, copies[tensor.index]


def cache_fork(tensor: SSAValue) -> SSAValue:
    """Makes a copy that is returned in place of an output. Consumers keep reading the tensor."""
    returns = [use for use in tensor.uses if isinstance(use.operation, ReturnOp)]
    if not returns:
        raise schedule_error(tensor, "cache_fork needs an output")
    domain = domain_of(tensor)
    copy = _take_place(tensor, replace(domain, inline=0, memory=None), returns)
    if domain.memory is MemoryType.GLOBAL:
        set_domain(tensor, _in_registers(domain))
    function_of(tensor).update_function_type()
    return copy


def _writes(use: Use) -> bool:
    return isinstance(use.operation, UpdateOp) and use.index == 1


def _take_place(tensor: SSAValue, domain: TensorDomain, uses: list[Use]) -> SSAValue:
    copy = _copy(tensor, "out")
    replayed = replay_domains(domain.by_element(), domain_of(copy))
    set_domain(copy, replace(replayed, memory=domain.memory, inline=domain.inline))
    for use in uses:
        use.operation.operands[use.index] = copy
    return copy


def _copy(tensor: SSAValue, suffix: str) -> SSAValue:
    op, owner = CopyOp.make([tensor]), tensor.owner
    if isinstance(owner, Operation):
        Rewriter.insert_op(op, InsertPoint.after(owner))
        op.location = owner.location
    else:
        Rewriter.insert_op(op, InsertPoint.at_start(owner))
    op.result.name_hint = tensor.name_hint and f"{tensor.name_hint}_{suffix}"
    return op.result


def _in_registers(domain: TensorDomain) -> TensorDomain:
    return replace(domain, memory=MemoryType.LOCAL, contiguity=dense(domain.memory_order))


def _check_not_inlined(tensor: SSAValue, primitive: str) -> None:
    if domain_of(tensor).inline:
        raise schedule_error(tensor, f"{primitive} must come before the tensor is inlined")
