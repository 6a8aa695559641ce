"""The `host` dialect says what the CPU does to run a fusion."""

from typing import ClassVar

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)

from fuser_mlir.dialects.fuser import ScalarType, TensorType, type_of
from fuser_mlir.dialects.fuser.collective import Communicates
from fuser_mlir.dialects.syntax.attributes import Index, Indices, Ints, Literal, Word
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp
from fuser_mlir.errors import FuserError


class HostOp(KeywordOp):
    """A host op is one step of the host program."""


@irdl_op_definition
class CallOp(HostOp):
    """Runs a segment. The segment may describe its arguments and results in its own terms.

    call @segment %x
    """

    name = "host.call"

    callee = prop_def(SymbolRefAttr)
    arguments = var_operand_def()
    outputs = var_result_def(TensorType)
    LEAD: ClassVar = "callee"


@irdl_op_definition
class AllocOp(HostOp):
    """Allocates new device memory, aligned to 16 bytes or more.

    alloc strides [1]
    """

    name = "host.alloc"

    strides = prop_def(Indices)
    tensor = result_def(TensorType)

    def verify_(self) -> None:
        if len(self.strides.data) != len(self.tensor.type.visible):
            raise FuserError("host.alloc needs one stride for each axis")


@irdl_op_definition
class ViewOp(HostOp):
    """Places a tensor in the memory of another. `offset` counts from the source's first element.

    view %x strides [1] offset 0
    """

    name = "host.view"

    source = operand_def(TensorType)
    strides = prop_def(Indices)
    offset = prop_def(Index)
    tensor = result_def(TensorType)

    def verify_(self) -> None:
        if len(self.strides.data) != len(self.tensor.type.visible):
            raise FuserError("host.view needs one stride for each axis")
        if type_of(self.source).dtype is not self.tensor.type.dtype:
            raise FuserError("host.view cannot change the element type")


@irdl_op_definition
class LaunchOp(HostOp):
    """Launches a kernel. The kernel states its own geometry and the sizes that it needs.

    launch @kernel %x, %y
    """

    name = "host.launch"

    kernel = prop_def(SymbolRefAttr)
    arguments = var_operand_def()
    LEAD: ClassVar = "kernel"


@irdl_op_definition
class LibraryOp(HostOp):
    """Calls a function of the caller's framework.

    The last arguments are fresh allocations, which receive the function's outputs number `outputs`.

        library matmul %a, %b, %y outputs [0]
    """

    name = "host.library"

    function = prop_def(Word)
    arguments = var_operand_def()
    outputs = prop_def(Ints)
    LEAD: ClassVar = "function"

    def verify_(self) -> None:
        results = self.arguments[-len(self.outputs.data) :]
        if len(self.arguments) <= len(results) or not all(
            isinstance(r.owner, AllocOp) for r in results
        ):
            raise FuserError("host.library takes operands, then a host.alloc for each output")


@irdl_op_definition
class ConstantOp(HostOp):
    """Gives a number to pass by value.

    constant 0.5
    """

    name = "host.constant"

    value = prop_def(Literal)
    result = result_def(ScalarType)
    LEAD: ClassVar = "value"


@irdl_op_definition
class CollectiveOp(HostOp, Communicates):
    """Runs this device's side of a collective, from any dense source to its destination.

    collective allreduce %x, %y (combiner add) (along DIDx) mesh [0, 1] (to [2])
    """

    name = "host.collective"

    buffers = var_operand_def(TensorType)

    def verify_(self) -> None:
        self.communication  # noqa: B018 (reading the parameters checks them)
        if len(self.buffers) not in (1, 2) or not isinstance(self.buffers[-1].owner, AllocOp):
            raise FuserError("host.collective takes at most one source, then a host.alloc")


Host = Dialect("host", [CallOp, AllocOp, ViewOp, LaunchOp, LibraryOp, ConstantOp, CollectiveOp], [])
