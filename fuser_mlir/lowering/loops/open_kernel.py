"""Holds a kernel while its body is being written, and gives access to global memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from xdsl.ir import SSAValue

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.fuser import ScalarType, type_of
from fuser_mlir.domain.axes.indexing import Indexer
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr, IntLike, expr
from fuser_mlir.errors import IndexSite
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.loops.evaluation import Element, Evaluator


class OpenKernel:
    """A kernel is open while it is written.

    `external` maps each tensor to its view, and each scalar to its value.
    """

    def __init__(
        self, kernel: Kernel, builder: Builder, external: Mapping[SSAValue, SSAValue]
    ) -> None:
        self.kernel, self.builder, self.external = kernel, builder, external

    def evaluate(self, tensor: SSAValue, at: Sequence[Expr]) -> SSAValue:
        """Computes an element of a tensor from the tensors in global memory."""
        pairs = zip(at, type_of(tensor).visible, strict=True)
        coordinates = tuple(expr(0) if axis.is_broadcast else index for index, axis in pairs)
        element = Element(tensor, coordinates, (), Indexer(self.kernel.facts))
        return Evaluator(self.kernel, self.builder, self.read).evaluate(element)

    def store(self, value: SSAValue, tensor: SSAValue, at: Sequence[Expr]) -> None:
        self.builder.store(value, self.external[tensor], at)

    def bind(self, value: SSAValue, extent: IntLike, site: IndexSite | None = None) -> Expr:
        """Turns an integer value into an index below `extent`.

        Given a site, it checks the range.
        """
        index = self.kernel.new_symbol("g", extent)
        bind = loop.BindOp.of([value], counter=index.text, below=expr(extent))
        self.builder.add(bind).update(in_range=site is None, site=site)
        return index

    @contextmanager
    def loop(self, extent: IntLike, kind: ParallelType = ParallelType.SERIAL) -> Iterator[Expr]:
        counter = self.kernel.counter(extent)
        with self.builder.loop(counter, extent, kind):
            yield counter

    def when(self, *conditions: Condition) -> AbstractContextManager[None]:
        return self.builder.inside(self.builder.branch(conditions).then.block)

    def read(self, element: Element) -> SSAValue | None:
        """Loads an element of a kernel argument, or returns `None` for any other tensor."""
        tensor = element.tensor
        if tensor not in self.external or isinstance(tensor.type, ScalarType):
            return self.external.get(tensor)
        return self.builder.load(self.external[tensor], element.at, element.mask)
