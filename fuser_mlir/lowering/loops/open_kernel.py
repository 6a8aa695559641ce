"""Holds a kernel while its body is being written, and gives access to global memory."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ScalarType
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.loops.elements import Element


class OpenKernel:
    """A kernel is open while it is written.

    `external` maps each tensor to its view, and each scalar to its value.
    """

    def __init__(
        self, kernel: Kernel, builder: Builder, external: Mapping[SSAValue, SSAValue]
    ) -> None:
        self.kernel, self.builder, self.external = kernel, builder, external

    def read(self, element: Element) -> SSAValue | None:
        """Loads an element of a kernel argument, or returns `None` for any other tensor."""
        tensor = element.tensor
        if tensor not in self.external or isinstance(tensor.type, ScalarType):
            return self.external.get(tensor)
        return self.builder.load(self.external[tensor], element.at, element.mask)

    def bind(self, value: SSAValue, extent: Expr) -> Expr:
        """Turns an integer value that is known to lie below `extent` into an index."""
        index = self.kernel.new_symbol("g", extent)
        self.builder.add(loop.BindOp.of([value], counter=index.text, below=extent, in_range=True))
        return index

    def when(self, *conditions: Condition) -> AbstractContextManager[None]:
        return self.builder.inside(self.builder.branch(conditions).then.block)
