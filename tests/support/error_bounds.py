"""Bounds every result that a correct kernel may give, by interval arithmetic.

A sum may err by a share of the sum of its terms' magnitudes, and a rounding to 16 bits may be
skipped. The elementwise ops must be monotonic in each operand, apart from `abs`.
"""

import re
from itertools import product

import numpy as np

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import fuser
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.op_table import Trait
from fuser_mlir.reference.contraction import contract
from fuser_mlir.reference.elementwise import evaluate_row
from fuser_mlir.reference.evaluator import _Evaluator
from fuser_mlir.runtime.arrays.kinds import describe_input
from fuser_mlir.runtime.calls.signature import Signature
from tests.support.microscaling import unpacked

_ULP = 2.0**-23
_ELEMENTWISE, _TF32, _FLUSHED = 128 * _ULP, 2.0**-10, 2.0**-126
"""An approximate `exp` errs by so much. Sums of 8-bit floats are no worse than those of TF32."""


def validate_large(fd, inputs):
    """`validate` allows for typical errors, which a few among very many elements exceed."""
    try:
        fd.validate(inputs)
    except AssertionError as error:
        counts = re.search(r"(\d+) of (\d+) elements differ", str(error))
        if not counts or 2000 * int(counts[1]) > int(counts[2]):
            raise
        check_bounds(fd, inputs, fd.execute(inputs))


def check_bounds(fd, inputs, outputs):
    function = fd._recording.function
    evaluator = _Evaluator(Signature(function).bind(list(map(describe_input, inputs))), 0)
    bounds = {
        argument: [_wide(x, argument.type.dtype)] * 2
        for argument, x in zip(function.args, inputs, strict=True)
    }
    has_bytes = any(argument.type.dtype.itemsize == 1 for argument in function.args)
    for op in Subgraph.of(function).ops:
        with np.errstate(all="ignore"):
            bounds[op.result] = _step(op, [bounds[v] for v in op.operands], evaluator, has_bytes)
    for value, output in zip(function.get_return_op().operands, outputs, strict=True):
        dtype, arrays = value.type.dtype, (output, *bounds[value])
        got, low, high = (
            (unpacked(x.view("u1")) if dtype is DType.F4E2M1X2 else convert(x, dtype)).astype("f8")
            for x in arrays
        )
        outside = ~((low <= got) & (got <= high))
        assert not outside.any(), (
            f"{got[outside][0]} lies outside [{low[outside][0]}, {high[outside][0]}]"
        )


def _step(op, operands, evaluator, has_bytes):
    dtype = op.type.dtype
    if isinstance(op, fuser.ProductOp):
        return _rounded(_product(op, operands, _TF32 if op.tf32 or has_bytes else 0), dtype)
    if isinstance(op, fuser.ReduceOp) and dtype.is_float:
        (low, high), axes = operands[0], [a.position for a in op.type.logical if a.is_reduction]
        if op.combiner.data == "max":
            return [x.max(tuple(axes)) for x in (low, high)]
        slack = np.prod([low.shape[a] for a in axes]) * _ULP * np.maximum(-low, high)
        return [x.sum(tuple(axes)) for x in (low - slack, high + slack)]
    if isinstance(op, fuser.ElementwiseOp) and not (
        dtype.category is Category.INTEGER or op.ROW.name == "abs"
    ):
        corners = np.broadcast_arrays(*(evaluate_row(op.ROW, c) for c in product(*operands)))
        low, high = np.min(corners, 0), np.max(corners, 0)
        if Trait.EXACT in op.ROW.traits or not dtype.is_float:
            return [low, high]
        slack = _ELEMENTWISE * np.maximum(-low, high) + _FLUSHED
        return [low - slack, high + slack]
    if isinstance(op, fuser.CastOp) and dtype.is_float:
        return _rounded([x.astype("f8") for x in operands[0]], dtype)
    if isinstance(op, fuser.ElementwiseOp) and dtype.is_float:
        ((low, high),) = operands
        return [np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)]
    ends = ([operand[end] for operand in operands] for end in (0, 1))
    return [_wide(evaluator.run(op, each)[0], dtype) for each in ends]


def _product(op, operands, precision):
    places = op.places(0), op.places(1)
    summed = [axis.position for axis in op.type.logical if axis.is_reduction]

    def multiply(left, right):
        return np.squeeze(contract([left, right], places, summed)[0], tuple(summed))

    middles = [(low.astype("f8") + high) / 2 for low, high in operands[:2]]
    most = multiply(*(np.maximum(-low.astype("f8"), high) for low, high in operands[:2]))
    terms = middles[0].shape[places[0].index(summed[0])]
    slack = most - multiply(*map(abs, middles)) + (terms * _ULP + precision) * most
    sums, (low, high) = multiply(*middles), operands[2] if operands[2:] else (0, 0)
    slack += _ULP * abs(high)
    return [sums - slack + low, sums + slack + high]


def _rounded(bounds, dtype):
    low, high = (convert(x, dtype) for x in bounds)
    if dtype.itemsize == 1:
        return [low, high]
    return [np.minimum(bounds[0], low.astype("f8")), np.maximum(bounds[1], high.astype("f8"))]


def _wide(x, dtype):
    return np.asarray(x, "f8" if dtype.is_float and dtype.itemsize > 1 else None)
