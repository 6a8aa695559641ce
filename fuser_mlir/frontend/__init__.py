"""The Python builder API, spelled as nvFuser spells it, and `jit`.

Each folder imports only those above it in this list:

    recording    the open definition, which ops append to
    values       a script's handles on scalars, tensors and axes
    ops          the functions that build ops
    operators    Python's operators, in terms of those functions
    arrays       the functions and methods of the array libraries
    fusion       a recorded fusion, its Python source and its manual schedule
    execution    the objects that compile and run a fusion
    scheduling   the modules `schedule` and `idm`
    builder      `FusionDefinition`
    tracing      `jit`
"""

from fuser_mlir.frontend.arrays import PROTOCOLS
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.operators import OPERATORS
from fuser_mlir.frontend.values.operator_methods import Operators, register_operators

register_operators(OPERATORS | PROTOCOLS)
# torch hands over a call that has a traced type, such as `torch.zeros(8, dtype=x.dtype)`.
DataType.__torch_function__ = vars(Operators)["__torch_function__"]  # type: ignore
