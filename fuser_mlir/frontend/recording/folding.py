"""Constant folding: evaluates a row of the op table on Python's numbers."""

from collections.abc import Sequence

import numpy as np

from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.domain.tables.op_table import ELEMENTWISE
from fuser_mlir.reference.elementwise import evaluate_row


def fold(name: str, numbers: Sequence[Number], dtype: DType) -> Number:
    """A row of the op table on constants."""
    row = ELEMENTWISE[name]
    with np.errstate(all="ignore"):
        result = evaluate_row(row, [convert(_within_64_bits(n), dtype) for n in numbers])
    result = convert(result, row.result_dtype(dtype))
    return float(result) if row.result_dtype(dtype).is_float else result.item()


def _within_64_bits(number: Number) -> Number:
    """A wider integer can only be an operand of an op on floats."""
    return (
        float(number) if isinstance(number, int) and not -(1 << 63) <= number < 1 << 64 else number
    )
