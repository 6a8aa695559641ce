"""Gives a kernel scratch space in global memory."""

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.ir import SSAValue

from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import TensorType
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.tensor_domain import MemoryType
from fuser_mlir.domain.symbolic.expr import ONE, Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.value_types import buffer_type


def add_workspace(kernel: Kernel, size: Expr, dtype: DType) -> SSAValue:
    """Appends an argument to the kernel, which the host allocates for each launch."""
    function, module = kernel.function, kernel.function.parent_op()
    assert isinstance(module, ModuleOp)
    for launch in ops_within(main_function(module), host.LaunchOp):
        if launch.kernel.root_reference == function.sym_name:
            memory = host.AllocOp.of((), [TensorType.of([Base(0, size)], dtype)], strides=(ONE,))
            launch.operands = [*launch.operands, Builder.ahead_of(launch).add(memory).tensor]
    argument = kernel.body.insert_arg(buffer_type(dtype, MemoryType.GLOBAL), len(function.args))
    if function.arg_attrs is not None:
        function.arg_attrs = ArrayAttr([*function.arg_attrs, DictionaryAttr({})])
    function.update_function_type()
    return argument
