"""Derives from their formats which element types hold all the values of which others."""

from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from fuser_mlir.domain.tables.dtypes import Category, DType


class Format(NamedTuple):
    """A format holds `m * step * 2**k` from `lowest` to `highest`, where m has `digits` bits."""

    lowest: float
    highest: float
    digits: int
    step: float
    specials: frozenset[str]
    """This lists which of zero, negative zero, infinity and NaN the format has."""


@cache
def holds_all(wide: DType, narrow: DType) -> bool:
    """Returns whether `wide` represents every value of `narrow` exactly."""
    if narrow.is_complex and not wide.is_complex:
        return False
    outer, inner = _format(wide.real), _format(narrow.real)
    return (
        outer.lowest <= inner.lowest
        and outer.highest >= inner.highest
        and outer.digits >= inner.digits
        and outer.step <= inner.step
        and outer.specials >= inner.specials
    )


def significant_bits(dtype: DType) -> int:
    return _format(dtype).digits


def _format(dtype: DType) -> Format:
    if dtype.category <= Category.INTEGER:
        lowest, highest = (0, 1) if dtype is DType.BOOL else (dtype.lowest, dtype.highest)
        return Format(lowest, highest, highest.bit_length(), 1, frozenset({"0.0"}))
    limits = ml_dtypes.finfo(dtype.numpy)
    probes = np.array([0.0, -0.0, np.inf, np.nan])
    with np.errstate(all="ignore"):
        kept = probes.astype(dtype.numpy).astype(np.float64)
    specials = frozenset(str(a) for a, b in zip(probes, kept, strict=True) if str(a) == str(b))
    step = float(limits.smallest_subnormal)
    return Format(float(limits.min), float(limits.max), limits.nmant + 1, step, specials)
