"""Restates an elementwise update for flat tensors of any length, so that all shapes share kernels.

    %y = fuser.mul %x, %rate : [768, 3072]            %y = fuser.mul %x, %rate : [N]
    fuser.update %y, %x : [768, 3072]          ->     fuser.update %y, %x : [N]

The result means the same for tensors that are dense and have equal strides.
"""

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    CastOp,
    ConstantOp,
    CopyOp,
    ElementwiseOp,
    ExpandOp,
    FullOp,
    UpdateAllOp,
    domain_of,
    type_of,
)
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.symbolic.expr import symbol
from fuser_mlir.rewrites.retyping import retype

_ELEMENTWISE = (CastOp, ConstantOp, CopyOp, ElementwiseOp, ExpandOp, FullOp, UpdateAllOp)


def flatten_updates(module: ModuleOp) -> ModuleOp | None:
    """Returns a flat copy, if the fusion returns nothing and its tensors have one shape or none."""
    module = module.clone()
    function = main_function(module)
    fusion = Subgraph.of(function)
    values = [*function.args, *(op.result for op in fusion.ops)]
    tensors = [value for value in values if type_of(value).logical]
    if (
        function.function_type.outputs.data
        or not all(isinstance(op, _ELEMENTWISE) for op in fusion.ops)
        or len({type_of(value).logical for value in tensors}) != 1
        or any(domain_of(value).is_scheduled for value in tensors)
    ):
        return None
    for value in tensors:
        retype(value, TensorDomain.of((Base(0, symbol("N"), IterType.ITERATION),)))
    function.update_function_type()
    return module
