"""A kernel whose body is being written, and its access to the tensors in global memory."""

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
    """A kernel that is being written. `external` has a view of each tensor, or a scalar's value."""

    def __init__(
        self, kernel: Kernel, builder: Builder, external: Mapping[SSAValue, SSAValue]
    ) -> None:
        self.kernel, self.builder, self.external = kernel, builder, external

    def evaluate(self, tensor: SSAValue, at: Sequence[Expr]) -> SSAValue:
        """An element of a tensor, computed from those in memory."""
        pairs = zip(at, type_of(tensor).visible, strict=True)
        own = tuple(expr(0) if axis.is_broadcast else index for index, axis in pairs)
        element = Element(tensor, own, (), Indexer(self.kernel.facts))
        return Evaluator(self.kernel, self.builder, self.read).evaluate(element)

    def store(self, value: SSAValue, tensor: SSAValue, at: Sequence[Expr]) -> None:
        self.builder.store(value, self.external[tensor], at)

    def bind(self, value: SSAValue, extent: IntLike, site: IndexSite | None = None) -> Expr:
        """An integer value as an index below `extent`. Given a site, it is checked."""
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
        """An element of one of the kernel's arguments, or `None` for any other tensor."""
        tensor = element.tensor
        if tensor not in self.external or isinstance(tensor.type, ScalarType):
            return self.external.get(tensor)
        return self.builder.load(self.external[tensor], element.at, element.mask)
