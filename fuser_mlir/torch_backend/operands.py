"""Converts an op's operands as eager mode's kernel does, before the op's rule sees them.

A kernel first converts each operand to the type that it computes in. For a number beside integers
that wraps in some ops and raises in others. Beside 16-bit floats it rounds, which a fusion repeats
only on the way to a decision.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload
from torch.fx import Node

from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import category, storage
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.nodes import aten, example, is_decisive, plain_number, prims
from fuser_mlir.torch_backend.rules import RULES, CallSite, RuleKind

_COMPARISONS = {aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge}
_SUMS = {aten.add, aten.sub, aten.rsub}
_PRODUCTS = {aten.mul, aten.div, aten.true_divide}
_WRAPPING = _COMPARISONS | _SUMS | {aten.mul, aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor}


def convert_operands(
    node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Converts the builder's values for a node's arguments to the types that its kernel reads."""
    if not isinstance(op := node.target, OpOverload):
        return list(args), dict(kwargs)
    formals = [formal.name for formal in op._schema.arguments]
    by_position = zip(formals, node.args, args, strict=False)
    return (
        [_read(node, op, name, example(given), value) for name, given, value in by_position],
        {name: _read(node, op, name, example(node.kwargs[name]), kwargs[name]) for name in kwargs},
    )


def _read(node: Node, op: OpOverload, name: str, given: Any, value: Any) -> Any:
    """Converts one operand.

    `given` is the argument as torch sees it, and `value` as the builder does.
    """
    site = CallSite(node)
    if not _is_operand(op, name, given):
        return value
    if not isinstance(given, torch.Tensor) and (dtype := _integer_type(site, op)):
        return _checked_number(
            given, value, dtype, op.overloadpacket in _WRAPPING and name != "alpha"
        )
    if not is_decisive(node) or not _rounds(site, op, name, given):
        return value
    if isinstance(value, int | float):
        with np.errstate(over="ignore"):
            return float(storage(site.dtype).numpy.type(float(value)))
    return ops.cast(value, site.dtype)


def _is_operand(op: OpOverload, name: str, given: Any) -> bool:
    """Returns whether an argument is a value to compute with, unlike a size, an axis or a mask."""
    if isinstance(given, torch.Tensor):
        return given.dtype is not torch.bool
    kinds = [str(formal.type) for formal in op._schema.arguments if formal.name == name]
    is_number = type(plain_number(given)) in (int, float) and name != "end"
    return is_number and kinds in (["Tensor"], ["number"], ["Optional[number]"])


def _integer_type(site: CallSite, op: OpOverload) -> torch.dtype | None:
    """Returns the type that an op computes in, if that is an integer type."""
    dtype = site.result.dtype
    if op.overloadpacket in _COMPARISONS:
        dtype = torch.result_type(*(plain_number(site.argument(position)) for position in (0, 1)))
    return dtype if category(DATA_TYPES[dtype]) is Category.INTEGER else None


def _checked_number(given: Any, value: Any, dtype: torch.dtype, wraps: bool) -> Any:
    """Refuses a number that the type cannot hold, so that torch runs the op, and mostly raises.

    For a run-time integer, torch guards on the outcome.
    """
    limits = torch.iinfo(dtype)
    if isinstance(given, torch.SymInt):
        if wraps or dtype is torch.int64:
            return value
        fits = given.node.hint is not None and limits.min <= given <= limits.max
    elif isinstance(given, torch.SymFloat):
        fits = False
    elif wraps and isinstance(given, int):
        return (given - limits.min) % (1 << limits.bits) + limits.min
    else:
        fits = math.isfinite(given) and limits.min <= given <= limits.max
    if not fits:
        raise FuserError(f"{dtype} may not hold the number {given}")
    return value


def _rounds(site: CallSite, op: OpOverload, name: str, given: Any) -> bool:
    """Returns whether a kernel for 16-bit floats rounds an operand, or takes it in f32."""
    packet, is_tensor = op.overloadpacket, isinstance(given, torch.Tensor)
    is_elementwise = torch.Tag.pointwise in op.tags or packet in _SUMS
    if not is_elementwise or RULES[op].kind is not RuleKind.PLAIN:
        return False
    if packet is prims.convert_element_type or (is_tensor and given.dtype is site.result.dtype):
        return False
    if is_tensor and (given.ndim or not given.is_cpu):
        return True
    if site.result.is_cuda:
        return packet not in (*_SUMS, *_PRODUCTS, aten.lerp)
    return not (packet in _PRODUCTS and name == "other" or packet is aten.lerp)
