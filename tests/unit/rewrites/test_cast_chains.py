"""Every chain of three casts, against rational arithmetic that shares nothing with the compiler."""

import itertools
import math
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.value_sets import holds_all
from fuser_mlir.rewrites.presegment.fold_cast_chains import can_skip


def power_of_two(value):
    """To the nearest, and up on a tie. Below the smallest normal f32, a tie goes down."""
    if not math.isfinite(value) or abs(value) >= 1.5 * 2**127:
        return math.nan
    if abs(value) < 2.0**-126:
        return 2.0**-127 if abs(value) <= 2.0**-127 else 2.0**-126
    return max(2.0**n for n in range(-126, 128) if Fraction(abs(value)) >= 0.75 * 2.0**n)


def rounded(value, dtype):
    """To the nearest float of the format, and to even on a tie."""
    if dtype is DType.F8E8M0:
        return power_of_two(value)
    if dtype is DType.F4E2M1 and math.isnan(value):
        return 6.0
    limits = ml_dtypes.finfo(dtype.numpy)
    largest = float(limits.max)
    overflow = largest if dtype in (DType.F8E4M3, DType.F4E2M1) else math.inf
    if math.isinf(value):
        return math.copysign(overflow, value)
    if math.isnan(value) or value == 0:
        return float(value)
    exponent = value.bit_length() if isinstance(value, int) else math.frexp(value)[1]
    step = Fraction(2) ** (max(exponent - 1, limits.minexp) - limits.nmant)
    nearest = abs(round(Fraction(value) / step) * step)
    return math.copysign(overflow if nearest > largest else float(nearest), value)


def exact_cast(value, dtype):
    if dtype is DType.BOOL:
        return int(value != 0)
    if dtype.is_complex:
        return complex(rounded(value.real, dtype.real), rounded(value.imag, dtype.real))
    value = value.real
    if dtype.is_float:
        return rounded(value, dtype)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, dtype.lowest), dtype.highest))
    return (value - dtype.lowest) % (1 << 8 * dtype.itemsize) + dtype.lowest


@cache
def cast_text(text, dtype):
    """Values are held as text, in which NaN equals itself and -0.0 differs from 0.0."""
    return repr(exact_cast(parsed(text), dtype))


def parsed(text):
    if "j" in text:
        return complex(text)
    return int(text) if text.lstrip("-").isdigit() else float(text)


def near_ties():
    """Just above halfway between two floats of one format, by less than a wider format sees."""
    for digits, dust in itertools.product((3, 4, 8, 11, 24), (7, 10, 20, 30, 50)):
        yield 1 + 2.0**-digits + 2.0**-dust
    for top, digits in itertools.product((4, 5, 9, 12, 24, 30, 54, 62), (3, 4, 8, 11, 24, 53)):
        if digits <= top:
            yield (1 << top) + (1 << top - digits) + 1
            yield (1 << top) + (1 << top - digits) - 1


@cache
def edge_values(dtype):
    numbers = [0, 0.0, 1, 0.5, 1.5, 2.5, math.inf, math.nan, 1e-60, 1e60, *near_ties()]
    numbers += [
        (1 << bits) + delta for bits in (16, 24, 31, 32, 53, 63, 64) for delta in (-1, 0, 1)
    ]
    for limits in (ml_dtypes.finfo(each.numpy) for each in DType if each.is_float):
        numbers += map(float, (limits.max, limits.smallest_subnormal, limits.eps))
        numbers.append(1 + float(limits.eps))
    numbers += [-number for number in numbers]
    if dtype.is_complex:
        numbers += [1j, 1e-60j, 0.1 + 0.1j]
    return sorted({repr(exact_cast(number, dtype)) for number in numbers})


def first_change(a, b, c):
    changed = (x for x in edge_values(a) if cast_text(cast_text(x, b), c) != cast_text(x, c))
    return next(changed, None)


def test_no_fold_changes_a_value():
    folds = [chain for chain in itertools.product(DType, repeat=3) if can_skip(*chain)]
    assert len(folds) > 500
    assert [(*chain, x) for chain in folds if (x := first_change(*chain))] == []


def test_a_type_holds_another_exactly_if_no_edge_value_changes():
    def survives(text, dtype):
        old, new = parsed(text), parsed(cast_text(text, dtype))
        if old != old:
            return new != new
        return old == new and (old != 0 or math.copysign(1, old.real) == math.copysign(1, new.real))

    for narrow, wide in itertools.product(DType, repeat=2):
        keeps_all = all(survives(x, wide) for x in edge_values(narrow))
        assert holds_all(wide, narrow) == keeps_all, (narrow, wide)


@pytest.mark.parametrize(
    "a, b, c, value, whole, direct",
    [
        (DType.F64, DType.F32, DType.F16, 1 + 2**-11 + 2**-30, 1.0, 1.0009765625),
        (DType.F64, DType.F32, DType.BF16, 1 + 2**-8 + 2**-30, 1.0, 1.0078125),
        (DType.F64, DType.F32, DType.BOOL, 1e-60, False, True),
        (DType.F64, DType.I32, DType.BOOL, 0.5, False, True),
        (DType.I64, DType.I32, DType.BOOL, 2**32, False, True),
        (DType.F32, DType.F16, DType.F32, 1 + 2**-12, 1.0, 1 + 2**-12),
        (DType.F16, DType.BF16, DType.F16, 65504.0, math.inf, 65504.0),
        (DType.BF16, DType.F16, DType.BF16, 65536.0, math.inf, 65536.0),
        (DType.I32, DType.F32, DType.I32, 16777217, 16777216, 16777217),
        (DType.I32, DType.F32, DType.BF16, 16842753, 16777216, 16908288),
        (DType.I32, DType.F64, DType.U64, -1, 0, 2**64 - 1),
    ],
)
def test_tempting_folds_are_refused(a, b, c, value, whole, direct):
    assert (exact_cast(exact_cast(value, b), c), exact_cast(value, c)) == (whole, direct)
    assert not can_skip(a, b, c)


def test_the_reference_evaluator_casts_exactly():
    for source, target in itertools.product(DType, repeat=2):
        texts = edge_values(source)
        exact = [bool(x) if source is DType.BOOL else x for x in map(parsed, texts)]
        got = convert(np.array(exact, source.numpy), target)
        kind = complex if target.is_complex else float if target.category is Category.FLOAT else int
        assert [repr(kind(x)) for x in got] == [cast_text(x, target) for x in texts]
