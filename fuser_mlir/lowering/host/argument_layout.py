"""Finds the strides and the alignment of a tensor in the host program."""

from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.analysis.input_layouts import input_alignment, input_strides
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.scheduling.segmentation.fresh_extents import in_terms_of
from fuser_mlir.target.device import VECTOR_BYTES


class HostLayout(NamedTuple):
    strides: tuple[Expr, ...]
    alignment: int
    """This is the alignment of the first element, in bytes."""


def host_layout(tensor: SSAValue, seen_as: SSAValue, sizes: Sizes) -> HostLayout:
    """Returns a tensor's layout in the terms of a segment, which knows the tensor as `seen_as`.

    Its extents may have other names there, and indices simplify only if the strides use those too.
    """
    strides, alignment = _layout(tensor, sizes)
    names = {name for size in type_of(seen_as).shape for name in size.symbols}
    return HostLayout(tuple(in_terms_of(names, stride, sizes) for stride in strides), alignment)


def _layout(tensor: SSAValue, sizes: Sizes) -> HostLayout:
    if isinstance(tensor.owner, host.AllocOp):
        return HostLayout(tensor.owner.strides.data, VECTOR_BYTES)
    assert isinstance(tensor, BlockArgument)
    return HostLayout(input_strides(tensor, sizes), input_alignment(tensor, sizes))
