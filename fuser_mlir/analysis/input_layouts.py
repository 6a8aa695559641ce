"""Finds the strides and the alignment of an input, which the caller chooses. They become guards."""

from xdsl.ir import BlockArgument

from fuser_mlir.dialects.fuser import domain_of, type_of
from fuser_mlir.domain.axes import layout
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.sizes import Sizes, address_symbol, stride_symbol
from fuser_mlir.target.device import VECTOR_BYTES


def input_strides(tensor: BlockArgument, sizes: Sizes) -> tuple[Expr, ...]:
    def free_stride(axis: int, dense: Expr) -> Expr:
        """A stride that was not promised to be dense often is, and then gets the same code."""
        stride = stride_symbol(tensor.index, axis)
        if sizes.knows(stride) and sizes.holds(equal(stride, dense)):
            return dense
        sizes.holds(at_most(0, stride), if_unknown=True)
        return stride

    return layout.strides(domain_of(tensor), free_stride)


def input_alignment(tensor: BlockArgument, sizes: Sizes) -> int:
    """Returns the alignment of the first element, in bytes."""
    alignment = sizes.divisor(address_symbol(tensor.index), VECTOR_BYTES, if_unknown=VECTOR_BYTES)
    return max(alignment, type_of(tensor).dtype.itemsize)
