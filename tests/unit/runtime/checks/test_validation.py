"""The comparison behind `validate` accepts what rounding explains, and nothing else."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from fuser_mlir.runtime.checks.validation import find_mismatch
from tests.support.scheduler_fusions import define, softmax

BF16 = ml_dtypes.bfloat16


def mismatch(fd, x, output):
    return find_mismatch(fd._recording.function, [x], [output])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    ("dtype", "kind", "error"),
    [(DataType.Float, np.float32, 1e-3), (DataType.BFloat16, BF16, 0.04)],
)
def test_an_error_in_the_smallest_element_is_found(dtype, kind, error):
    fd, x = define(softmax, dtype), (3 * normal(64, 256)).astype(kind)
    weights = np.exp(x.astype(np.float32) - x.max(1, keepdims=True).astype(np.float32))
    y = (weights / weights.sum(1, keepdims=True)).astype(kind)
    assert mismatch(fd, x, y) is None
    y.flat[y.argmin()] *= 1 + error
    assert "1 of 16384 elements differ" in mismatch(fd, x, y)


def test_a_long_sum_may_be_in_any_order_but_may_not_miss_a_term():
    fd, x = define(lambda x: ops.sum(x, [1])), np.abs(normal(2, 4096)) + 1
    assert mismatch(fd, x, x.cumsum(1)[:, -1]) is None
    assert "2 of 2 elements differ" in mismatch(fd, x, x[:, 1:].sum(1))


def test_cancellation_in_single_values_is_never_a_mismatch():
    fd = define(lambda x: ops.sub(ops.exp(x), ops.exp(ops.mul(x, 1.0001))))
    for x in normal(40, 1, 1):
        off_by_an_ulp = np.nextafter(np.exp(x), np.float32(99))
        assert mismatch(fd, x, off_by_an_ulp - np.exp(x * np.float32(1.0001))) is None


def test_an_intermediate_may_round_the_other_way_only_near_a_tie():
    fd, x = define(lambda x: ops.neg(ops.cast(ops.exp(x), DataType.BFloat16))), normal(256, 256)
    near, far = (
        -(np.exp(x) * np.float32(k)).astype(BF16).astype(np.float32) for k in (1 + 2e-7, 1.001)
    )
    assert mismatch(fd, x, near) is None
    assert mismatch(fd, x, far) is not None


def test_nans_and_integers_must_be_in_place():
    x = np.float32([[1, np.nan]])
    assert mismatch(define(ops.exp), x, np.float32([[np.nan, np.nan]])) is not None
    assert mismatch(define(ops.exp), x, np.float32([[np.e, 0]])) is not None
    assert mismatch(define(lambda x: ops.lt(ops.exp(x), 3.0)), x, np.bool_([[0, 0]])) is not None


def against(fd, x, output, reference):
    return find_mismatch(fd._recording.function, [x], [output], [reference])


def test_a_reference_that_is_far_off_is_refused_whatever_the_last_bit():
    fd = define(lambda x: ops.sum(ops.mul(x, x), [1]))
    for x in normal(30, 1, 8):
        total = (x * x).sum(1)
        for output in (total, *(np.nextafter(total, np.float32(end)) for end in (0, 99))):
            assert against(fd, x, output, total) is None
            assert "not -1000000.0" in against(fd, x, output, np.float32([-1e6]))


def test_huge_elements_excuse_no_others():
    fd, x = define(ops.neg), np.float32([[1e30, 1e30, 1e30, 1]])
    off = -x * np.float32([1, 1, 1, 1.001])
    assert "1 of 4" in against(fd, x, -x, off)
    assert "1 of 4" in against(fd, x, off, -x)


def test_a_reference_does_not_loosen_the_check_of_the_kernel():
    fd, x = define(ops.exp), np.float32([[0, 0, 0, -20]])
    off = np.exp(x) * np.float32([1, 1, 1, 2])
    assert "1 of 4" in against(fd, x, off, np.exp(x))


def test_a_reference_may_round_each_intermediate_to_16_bits():
    def cancelling(x):
        return ops.cast(ops.sub(ops.mul(x, x), ops.mul(x, 97.0)), DataType.BFloat16)

    fd, x = define(cancelling, DataType.BFloat16), (100 + 3 * normal(64, 64)).astype(BF16)
    wide = x.astype(np.float32)
    output, eager = (wide * wide - wide * 97).astype(BF16), x * x - x * BF16(97)
    assert against(fd, x, output, eager) is None
    assert against(fd, x, output, eager + BF16(1500)) is not None


@pytest.mark.parametrize(
    ("dtype", "kind", "small"),
    [(DataType.Half, np.float16, 5e-5), (DataType.Float8_e4m3fn, ml_dtypes.float8_e4m3fn, 0.014)],
)
def test_the_subnormals_of_narrow_floats_count(dtype, kind, small):
    fd, x = define(lambda x: ops.cast(x, dtype)), np.float32([[small]])
    assert mismatch(fd, x, x.astype(kind)) is None
    assert mismatch(fd, x, np.zeros((1, 1), kind)) is not None


def test_a_flushed_sigmoid_may_be_magnified():
    x = np.float32([-89, -80])
    with FusionDefinition() as fd:
        fd.add_output((t := fd.from_pytorch(x)) * ops.sigmoid(t))
    assert mismatch(fd, x, np.float32([0, -80 * np.exp(-80.0)])) is None
    assert "1 of 2 elements differ" in mismatch(fd, x, np.float32([0, 0]))


def test_a_tie_of_exact_arithmetic_has_one_answer():
    fd, x = define(lambda x: ops.lt(ops.add(x, 2.0), 3.0)), np.float32([[1]])
    assert mismatch(fd, x, np.bool_([[False]])) is None
    assert mismatch(fd, x, np.bool_([[True]])) is not None


def test_a_jump_excuses_no_error_in_the_other_direction():
    fd, x = define(lambda x: ops.floor(ops.exp(x))), np.float32([[0]])
    assert mismatch(fd, x, np.float32([[0]])) is None
    assert mismatch(fd, x, np.float32([[2]])) is not None


def test_each_part_of_a_complex_number_must_be_in_place():
    fd, x = define(ops.set, DataType.ComplexFloat), np.complex64([[complex(np.nan, 1)]])
    assert mismatch(fd, x, x) is None
    for other in (complex(np.nan, 2), complex(1, np.nan), complex(np.nan, np.nan)):
        assert mismatch(fd, x, np.complex64([[other]])) is not None


def test_an_output_has_the_declared_type():
    x = np.float32([[1.001]])
    assert "its type is float16" in mismatch(define(ops.set), x, x.astype(np.float16))
