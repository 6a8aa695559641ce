"""An input that promises no strides may really be permuted. The example's strides tell."""

from dataclasses import dataclass
from functools import cmp_to_key
from itertools import takewhile

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument
from xdsl.passes import ModulePass

from fuser_mlir.dialects.fuser import domain_of, set_domain
from fuser_mlir.dialects.program import consult_sizes, main_function, scheduler_of
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.sizes import Sizes, stride_symbol


def sort_by_stride(argument: BlockArgument, sizes: Sizes) -> None:
    """Reorders the axes outside the outermost `t` flag: no promise depends on their order."""
    domain = domain_of(argument)
    flagged = zip(domain.memory_order, domain.contiguity, strict=True)
    free = [a for a, flag in takewhile(lambda pair: not pair[1], flagged) if flag is False]
    strides = {a: stride_symbol(argument.index, a.position) for a in free if isinstance(a, Base)}
    if not 1 < len(free) == len(strides) or not all(map(sizes.knows, strides.values())):
        return

    def compare(later: Base, earlier: Base) -> int:
        return 1 if sizes.holds(at_most(strides[later], strides[earlier])) else -1

    # A stride of 0 repeats elements, and says nothing about their order.
    stored = [axis for axis, stride in strides.items() if sizes.holds(at_most(1, stride))]
    moved = dict(zip(stored, sorted(stored, key=cmp_to_key(compare)), strict=True))
    order = tuple(moved.get(a, a) if isinstance(a, Base) else a for a in domain.memory_order)
    if order != domain.memory_order:
        set_domain(argument, domain.with_allocation(order, domain.contiguity))


@dataclass(frozen=True)
class InferInputOrderPass(ModulePass):
    """Put the axes of inputs that are not declared contiguous in the order of their strides.

    Guards record that order.
    """

    name = "infer-input-order"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        function = main_function(op)
        with consult_sizes(op) as sizes:
            for argument in function.args if scheduler_of(function) is None else ():
                sort_by_stride(argument, sizes)
