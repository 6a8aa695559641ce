"""Folds constants, by evaluating a row of the op table on Python's numbers."""

from collections.abc import Sequence

import numpy as np

from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.domain.tables.op_table import ELEMENTWISE
from fuser_mlir.reference.elementwise import evaluate_row


def fold(name: str, numbers: Sequence[Number], dtype: DType) -> Number:
    """Evaluates the op with this name on constants, in the given type."""
    row = ELEMENTWISE[name]
    with np.errstate(all="ignore"):
        result = evaluate_row(row, [convert(_within_64_bits(n), dtype) for n in numbers])
    result = convert(result, row.result_dtype(dtype))
    return float(result) if row.result_dtype(dtype).is_float else result.item()


def _within_64_bits(number: Number) -> Number:
    """Converts an integer of over 64 bits to a float, since only an op on floats can take one."""
    return (
        float(number) if isinstance(number, int) and not -(1 << 63) <= number < 1 << 64 else number
    )
