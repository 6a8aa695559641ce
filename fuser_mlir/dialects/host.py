"""The `host` dialect: what the CPU does to run a fusion."""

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

from fuser_mlir.dialects.attributes import Index, Indices
from fuser_mlir.dialects.fuser import TensorType, type_of
from fuser_mlir.dialects.keyword_op import KeywordOp
from fuser_mlir.errors import FuserError


class HostOp(KeywordOp):
    """A step of the host program."""


@irdl_op_definition
class CallOp(HostOp):
    """Runs a segment. The segment may describe its arguments and results in its own terms."""

    name = "host.call"

    callee = prop_def(SymbolRefAttr)
    arguments = var_operand_def()
    outputs = var_result_def(TensorType)
    LEAD: ClassVar = "callee"


@irdl_op_definition
class AllocOp(HostOp):
    """New device memory, aligned to 16 bytes or more."""

    name = "host.alloc"

    strides = prop_def(Indices)
    tensor = result_def(TensorType)

    def verify_(self) -> None:
        if len(self.strides.data) != len(self.tensor.type.visible):
            raise FuserError("host.alloc needs one stride for each axis")


@irdl_op_definition
class ViewOp(HostOp):
    """A tensor in the memory of another. `offset` counts from the source's first element."""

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
    """Launches a kernel. The kernel states its own geometry and the sizes that it needs."""

    name = "host.launch"

    kernel = prop_def(SymbolRefAttr)
    arguments = var_operand_def()
    LEAD: ClassVar = "kernel"


Host = Dialect("host", [CallOp, AllocOp, ViewOp, LaunchOp], [])
