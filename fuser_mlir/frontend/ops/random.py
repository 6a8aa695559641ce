"""These ops make random tensors. A value depends on the seed, the offset and its position alone."""

import math
from collections.abc import Sequence

from fuser_mlir.dialects.fuser import RandomBitsOp
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType, category
from fuser_mlir.frontend.ops.elementwise import (
    add,
    bitwise_and,
    cast,
    cos,
    eq,
    log,
    mul,
    sqrt,
    sub,
    where,
)
from fuser_mlir.frontend.recording import current, reports_errors
from fuser_mlir.frontend.values import (
    Operand,
    Size,
    TensorView,
    as_tensor,
    as_val,
    emit,
    ir_value,
    size_of,
)
from fuser_mlir.frontend.values.result_types import for_math

_MANTISSA_BITS = {DataType.Float: (24,), DataType.Double: (26, 27)}
"""This is the number of mantissa bits that each random word supplies."""


@reports_errors
def uniform(
    minval: Operand,
    maxval: Operand,
    shape: Sequence[Size],
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
    dtype: DataType = DataType.Float,
) -> TensorView:
    """Samples uniformly from `[minval, maxval)`.

    Without a seed and an offset, torch's generator gives them.
    """
    (unit,) = _unit_samples(1, shape, rng_seed, rng_offset, dtype)
    low, high = (cast(bound, unit.dtype) for bound in (minval, maxval))
    sample = cast(add(mul(unit, sub(high, low)), low), dtype)
    return where(eq(sample, cast(high, dtype)), cast(low, dtype), sample)  # it was rounded up


@reports_errors
def normal(
    mean: Operand,
    std: Operand,
    shape: Sequence[Size],
    *,
    rng_seed: Operand | None = None,
    rng_offset: Operand | None = None,
    dtype: DataType = DataType.Float,
) -> TensorView:
    """Samples a normal distribution, by the Box-Muller transform. It is seeded as `uniform` is."""
    first, second = _unit_samples(2, shape, rng_seed, rng_offset, dtype)
    sample = mul(sqrt(mul(log(sub(1.0, first)), -2.0)), cos(mul(second, 2 * math.pi)))
    return cast(add(mul(sample, cast(std, first.dtype)), cast(mean, first.dtype)), dtype)


@reports_errors
def rand_like(arg: TensorView, /) -> TensorView:
    """Samples uniformly from `[0, 1)`, with the shape and the type of `arg`."""
    return uniform(0.0, 1.0, as_tensor(arg).shape(), dtype=arg.dtype)


@reports_errors
def randn_like(arg: TensorView, /) -> TensorView:
    """Samples the standard normal distribution, with the shape and the type of `arg`."""
    return normal(0.0, 1.0, as_tensor(arg).shape(), dtype=arg.dtype)


def _unit_samples(
    count: int, shape: Sequence[Size], seed: Operand | None, offset: Operand | None, dtype: DataType
) -> list[TensorView]:
    """Returns independent tensors that are uniform in `[0, 1)`.

    Every step in making them is exact.
    """
    if category(dtype) is not Category.FLOAT:
        raise FuserError(f"needs a float type, not {dtype}")
    if (seed is None) != (offset is None):
        raise FuserError("rng_seed and rng_offset must be given together")
    axes, math_type = sized_axes([size_of(size) for size in shape]), for_math(dtype)
    given = [as_val(part) for part in (seed, offset) if part is not None]
    if any(category(part.dtype) is not Category.INTEGER for part in given):
        raise FuserError("rng_seed and rng_offset must be integers")
    state = [ir_value(cast(part, DataType.Int)) for part in given] or current().draw()
    widths, samples = _MANTISSA_BITS[math_type], []
    for first in range(0, words := count * len(widths), len(widths)):
        sample = None
        for word, width in enumerate(widths, first):
            bits = emit(RandomBitsOp.make(state, None, axes, word=word, words=words))
            digit = cast(bitwise_and(bits, (1 << width) - 1), math_type)
            sample = mul(digit if sample is None else add(digit, sample), 2.0**-width)
        samples.append(sample)
    return samples
