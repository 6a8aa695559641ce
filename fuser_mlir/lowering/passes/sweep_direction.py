"""A launch walks its blocks backwards if the launch before it ended on memory that it reads.

That end of the tensor is still in the L2 cache. No kernel depends on the order of its blocks.
"""

from collections import Counter
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.program import consult_sizes, functions, main_function
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import product

BACKWARDS = "nv.backwards"
"""On a kernel with this attribute, `bid.x` counts down."""

_LARGE_BYTES = 16 << 20
"""A smaller tensor stays in the cache whole."""


@dataclass(frozen=True)
class AlternateSweepsPass(ModulePass):
    """Walk a large tensor in the opposite direction to the launch before, to hit the cache."""

    name = "alternate-sweeps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        launches = ops_within(main_function(op), host.LaunchOp)
        kernels = {function.sym_name: function for function in functions(op)}
        uses = Counter(value for launch in launches for value in set(launch.arguments))
        with consult_sizes(op) as sizes:

            def is_large(tensor: SSAValue) -> bool:
                tensor_type = type_of(tensor)
                size = (
                    product(axis.extent for axis in tensor_type.visible)
                    * tensor_type.dtype.itemsize
                )
                return sizes.holds(at_most(_LARGE_BYTES, size), if_unknown=False)

            swept_forwards: set[SSAValue] = set()
            for launch in launches:
                large = {value for value in launch.arguments if uses[value] > 1 and is_large(value)}
                if large & swept_forwards and launch.kernel.root_reference in kernels:
                    kernels[launch.kernel.root_reference].attributes[BACKWARDS] = UnitAttr()
                    swept_forwards = set()
                elif large:
                    swept_forwards = large
