"""Builds the host ops and the kernels that take the place of one segment's call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, SymbolRefAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.labels import KernelNames
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import host, loop
from fuser_mlir.dialects.fuser import ScalarType, type_of
from fuser_mlir.dialects.fuser.types import BUILTIN_TYPES
from fuser_mlir.dialects.program import (
    ALIGNMENT,
    LAUNCH,
    RESIDENT_BLOCKS,
    SCHEDULER,
    USER,
    device_of,
    scheduler_of,
)
from fuser_mlir.dialects.syntax.attributes import Bindings, Int, Word
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.expr import IntLike, expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.host.argument_layout import host_layout
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.value_types import buffer_type
from fuser_mlir.scheduling.segmentation.extraction import allocate


class SegmentProgram:
    def __init__(
        self, module: ModuleOp, call: host.CallOp, segment: FuncOp, sizes: Sizes, names: KernelNames
    ) -> None:
        self._names = names
        self._module, self._call, self._launches = module, call, 0
        self.segment, self.sizes, self.device = segment, sizes, device_of(module)
        self.on_host: dict[SSAValue, SSAValue] = dict(
            zip(segment.args, call.arguments, strict=True)
        )
        """This maps each scalar, and each tensor in global memory, to its value on the host."""

    def add(self, op: Operation) -> None:
        op.location = self._call.location
        Rewriter.insert_op(op, InsertPoint.before(self._call))

    def allocate(self, tensor: SSAValue) -> None:
        self.add(memory := allocate(tensor))
        self.on_host[tensor], memory.tensor.name_hint = memory.tensor, tensor.name_hint

    @contextmanager
    def launch(
        self, geometry: Mapping[ParallelType, IntLike], tensors: Iterable[SSAValue]
    ) -> Iterator[OpenKernel]:
        """Opens a new kernel, and emits its launch. Tensors that share memory share a parameter."""
        wanted = set(tensors)
        actual = {tensor: value for tensor, value in self.on_host.items() if tensor in wanted}
        seen_as = {value: tensor for tensor, value in reversed(actual.items())}
        arguments = list(dict.fromkeys(actual.values()))
        function = self._declare(geometry, arguments)
        builder = Builder(function.body.block)
        inside: dict[SSAValue, SSAValue] = dict(zip(arguments, function.args, strict=True))
        attributes: list[DictionaryAttr] = []
        for argument, parameter in zip(arguments, function.args, strict=True):
            parameter.name_hint = argument.name_hint
            if isinstance(argument.type, ScalarType):
                attributes.append(DictionaryAttr({}))
                continue
            strides, alignment = host_layout(argument, seen_as[argument], self.sizes)
            view = builder.add(loop.ViewOp.of([parameter], [parameter.type], strides=strides)).view
            inside[argument], view.name_hint = view, argument.name_hint
            attributes.append(DictionaryAttr({ALIGNMENT: Int(alignment)}))
        function.arg_attrs = ArrayAttr(attributes)
        external = {tensor: inside[value] for tensor, value in actual.items()}
        yield OpenKernel(Kernel(function, self.sizes, self.device), builder, external)
        builder.add(ReturnOp())
        self._module.body.block.add_op(function)
        self.add(op := host.LaunchOp.of(arguments))
        op.kernel = SymbolRefAttr(function.sym_name)

    def finish(self) -> None:
        returned = self.segment.get_return_op()
        assert returned is not None
        Rewriter.replace_op(self._call, [], [self.on_host[value] for value in returned.operands])

    def _declare(
        self, geometry: Mapping[ParallelType, IntLike], arguments: Sequence[SSAValue]
    ) -> FuncOp:
        scheduler = scheduler_of(self.segment) or USER
        self._launches += 1
        name = self._names.new(scheduler, Subgraph.of(self.segment).ops, self._launches)
        function = FuncOp(name, (list(map(_parameter_type, arguments)), ()), visibility="private")
        function.location = self.segment.location
        function.attributes[SCHEDULER] = Word(scheduler)
        extents = tuple((kind.value, expr(extent)) for kind, extent in geometry.items())
        function.attributes[LAUNCH] = Bindings(extents)
        if self._launches == 1 and RESIDENT_BLOCKS in self.segment.attributes:
            function.attributes[RESIDENT_BLOCKS] = self.segment.attributes[RESIDENT_BLOCKS]
        return function


def _parameter_type(tensor: SSAValue) -> Attribute:
    tensor_type = type_of(tensor)
    is_scalar = isinstance(tensor_type, ScalarType)
    return (
        BUILTIN_TYPES[tensor_type.dtype]
        if is_scalar
        else buffer_type(tensor_type.dtype, MemoryType.GLOBAL)
    )
