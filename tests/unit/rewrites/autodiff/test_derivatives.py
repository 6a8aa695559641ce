"""The table of derivatives is complete, and each entry agrees with finite differences in f64."""

import math

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, ops
from fuser_mlir.dialects import fuser
from fuser_mlir.domain.tables.dtypes import Category
from fuser_mlir.domain.tables.merges import MERGES
from fuser_mlir.domain.tables.op_table import COMBINERS, ELEMENTWISE, Result
from fuser_mlir.frontend.ops.elementwise import apply
from fuser_mlir.frontend.ops.ordering import emit_scan, narrow_positions
from fuser_mlir.frontend.ops.reductions import emit_reduction
from fuser_mlir.rewrites.autodiff.rules import RULES, elementwise, indexing, reductions, scans
from tests.support.derivatives import check_gradients, executed, gradients_of, program_of
from tests.support.differentiable import CASES, RNG, normal


def test_every_row_and_combiner_on_floats_has_a_derivative():
    rows = {n for n, row in ELEMENTWISE.items() if Category.FLOAT in row.categories}
    smooth = {n for n in rows if ELEMENTWISE[n].result in (Result.SAME, Result.REAL)}
    assert {n: len(f) for n, f in elementwise.DERIVATIVES.items()} == {
        name: ELEMENTWISE[name].arity for name in smooth
    }
    assert set(reductions.DERIVATIVES) == {n for n, c in COMBINERS.items() if c.is_commutative}
    assert set(scans.DERIVATIVES) == set(MERGES)
    assert set(indexing.DERIVATIVES) == {None, *fuser.scatter.SCATTER_COMBINERS}


def test_every_other_op_has_a_rule_or_a_reason_to_have_none():
    takes_or_gives_no_floats = "argsort bitcast constant draw iota name_size random_bits size sort"
    made_by_passes = "collective partial_product reduce_taps scatter_into update_at"
    handled_by_the_sweep = "custom_gradient gradient stop_gradient"
    refused = "attention_grad update"
    without = (op for op in fuser.Fuser.operations if not issubclass(op, fuser.ElementwiseOp))
    assert {op.name.removeprefix("fuser.") for op in without if op not in RULES} == set(
        f"{takes_or_gives_no_floats} {made_by_passes} {handled_by_the_sweep} {refused}".split()
    )


@pytest.mark.parametrize("name", sorted(set(elementwise.DERIVATIVES) - {"where"}))
def test_a_row_of_the_op_table(name):
    """The operands broadcast against each other."""
    is_positive = name in ("log", "log2", "log10", "sqrt", "rsqrt", "pow", "erfcinv", "acosh")
    low, high = (
        (0.2, 0.9) if is_positive else (-9, 9) if name in ("lgamma", "fmod") else (-0.9, 0.9)
    )
    shapes = [(3, 7), (7,), (3, 1)][: ELEMENTWISE[name].arity]
    operands = [RNG.uniform(low, high, shape) + (name == "acosh") for shape in shapes]
    check_gradients(lambda *xs: apply(name, xs, DataType.Double), *operands)


@pytest.mark.parametrize(
    "combiner", ["add", "mul", "max", "min", "log_sum_exp", "welford", "max_sum_exp"]
)
@pytest.mark.parametrize("axes", [[1], [0, 2]])
def test_a_reduction(combiner, axes):
    check_gradients(lambda x: emit_reduction(combiner, [x], axes), normal(3, 4, 5))


@pytest.mark.parametrize("combiner", sorted(MERGES))
def test_a_scan(combiner):
    def scan(x, second):
        if combiner.startswith("arg"):
            second = ops.expand(narrow_positions(x, 1), x.shape)
        elif combiner.startswith("segmented"):
            second = ops.cast(second > 0.5, x.dtype)
        return emit_scan(combiner, [x, second][: COMBINERS[combiner].width], 1)

    check_gradients(scan, normal(3, 9), normal(3, 9))


@pytest.mark.parametrize("name", CASES)
def test_a_program(name):
    check_gradients(*CASES[name])


@pytest.mark.parametrize("name", ["depthwise", "slice that turns out to broadcast"])
def test_a_program_as_kernels(name):
    check_gradients(*CASES[name], run=executed)


def gradient(function, *values):
    program, inputs = program_of(function, np.array(values))
    return gradients_of(program, inputs, [np.ones(())])[0].tolist()


def test_kinks_and_ties():
    assert gradient(lambda x: ops.sum(ops.relu(x)), -1.0, 0.0, 1.0) == [0, 0, 1]
    assert gradient(lambda x: x.clip(0, 1).sum(), -1.0, 0.0, 1.0, 2.0) == [0, 1, 1, 0]
    assert gradient(lambda x: ops.sum(abs(x)), -1.0, 0.0, 1.0) == [-1, 0, 1]
    assert gradient(ops.max, 2.0, 1.0, 2.0) == [0.5, 0, 0.5]
    assert gradient(lambda x: ops.sum(ops.maximum(x, x[::-1])), 2.0, 2.0) == [1, 1]
    assert gradient(lambda x: ops.sum(x[0] ** x[1:]), 0.0, 0.0, 2.0) == [0, 0, 0]
    assert gradient(lambda x: ops.logcumsumexp(x, 0)[-1], -math.inf, 0.0) == [0, 1]


def test_stop_gradient():
    assert gradient(lambda x: ops.sum(x * ops.stop_gradient(x)), 2.0, 3.0) == [2, 3]


def test_complex_numbers_are_refused_at_their_line():
    with pytest.raises(FuserError, match="complex numbers have no gradient") as caught:
        gradient(lambda x: ops.sum(abs(ops.complex(x, x))), 1.0, 2.0)
    assert caught.value.location.file == __file__
