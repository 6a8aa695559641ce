"""Rows that one block's registers cannot hold, and costly values that several passes need."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.scheduling.schedulers import registry
from fuser_mlir.scheduling.segmentation import merge_costs
from fuser_mlir.target.device import DEVICES
from tests.support.defining import normal
from tests.support.plans import kernels
from tests.support.scheduler_fusions import softmax

BF16 = ml_dtypes.bfloat16


@pytest.fixture(autouse=True)
def few_multiprocessors(monkeypatch):
    """Then the few rows that a simulator has time for fill the device, or are fused anyway."""
    monkeypatch.setitem(DEVICES, "few", DEVICES["h100"]._replace(multiprocessors=4))
    monkeypatch.setattr(merge_costs, "_MARGIN", np.inf)


def launched(formula, *inputs, static=True, device="simulator:few"):
    with FusionDefinition() as fd:
        tensors = [fd.from_pytorch(x, static_sizes=static) for x in inputs]
        for output in formula(*(ops.cast(tensor, DataType.Float) for tensor in tensors)):
            fd.add_output(output)
    fd.validate(inputs, device=device)
    return kernels(fd, inputs, device)


def masked_backward(g, x, mask):
    product = g * x * mask
    return [g - x * ops.sum(product, [1], True), ops.sum(product, [0]), ops.sum(g, [0])]


def standardize(x, axis=1):
    variance, mean = ops.var_mean(x, [axis], 0, True)
    return (x - mean) * ops.rsqrt(variance + 1e-5)


@pytest.mark.parametrize(
    "width, start, static, cluster, bulk",
    [
        (11776, 0, True, 1, True),
        (23568, 0, False, 2, True),
        (52992, 16, True, 4, True),
        pytest.param(11776, 1, True, 2, False, id="misaligned"),
        pytest.param(11784, 0, True, 2, False, id="the mask ends within a granule"),
    ],
)
def test_a_long_backward_pass_reads_its_inputs_once(width, start, static, cluster, bulk):
    def inside_wider(x):
        return x[:, start : start + width]

    shape = 29 // min(cluster, 2), -(-width // 16) * 16 + 16
    g, x = map(inside_wider, normal(2, *shape, dtype=BF16))
    first, second = launched(masked_backward, g, x, inside_wider(normal(*shape) > 0), static=static)
    assert first.scheduler == second.scheduler == "inner_outer_persistent"
    assert (first.cluster, "cp.async.bulk" in first.source) == (cluster, bulk)


@pytest.mark.parametrize("rows, device", [(3, "simulator:few"), (23, "simulator:old")])
def test_few_rows_or_no_clusters_take_two_passes(rows, device, monkeypatch):
    monkeypatch.setitem(DEVICES, "old", DEVICES["a100"]._replace(multiprocessors=4))
    found = launched(masked_backward, *normal(3, rows, 23552, dtype=BF16), device=device)
    assert "inner_outer_persistent" not in {kernel.scheduler for kernel in found}


def test_a_dropouts_mask_is_drawn_once():
    def dropout_norm(x):
        mask = ops.uniform(0.0, 1.0, x.shape()) < 0.9
        return [mask, standardize(x * mask)]

    (kernel,) = launched(dropout_norm, normal(300, 1000, dtype=BF16))
    assert kernel.source.count("= philox(") == 1


def test_costly_math_ahead_of_a_norm_runs_once_and_cheap_math_in_each_pass():
    x = normal(300, 1000, dtype=BF16)
    (costly,) = launched(lambda x: [standardize(ops.erf(x) * ops.atan(x))], x)
    assert costly.source.count("= erf(") == costly.source.count("= atan(") == 1
    (cheap,) = launched(lambda x: [standardize(ops.abs(x))], x)
    assert cheap.source.count("widen(v") == 2


@pytest.mark.parametrize("width", [24, 1000, 20000])
def test_a_constant_row_has_exactly_its_mean_and_no_variance(width):
    x = np.repeat(np.float32([[1000.1], [-3e37], [1e-38]]), width, 1)
    with FusionDefinition() as fd:
        for output in ops.var_mean(fd.from_pytorch(x), [1], 0):
            fd.add_output(output)
    variance, mean = fd.execute([x])
    np.testing.assert_array_equal([variance, mean], [[0, 0, 0], x[:, 0]])


@pytest.mark.parametrize(
    "formula, shape",
    [
        (lambda x: [standardize(x)], (3, 20001)),
        (lambda x: [standardize(x, 0)], (2500, 12)),
        (lambda x: [x - ops.sum(x, [1], True), ops.sum(x, [0])], (17, 32000)),
        (lambda x: [x + 1, ops.sum(x, [0])], (32, 1024)),
    ],
    ids=["row_norm", "column_norm", "backward", "column_sum"],
)
def test_every_proposal_is_right(formula, shape, monkeypatch):
    sources, count = set(), 1

    def pick(proposals, incumbent=None):
        nonlocal count
        count = len(proposals)
        return proposals[len(sources) % count]

    monkeypatch.setattr(registry, "cheapest", pick)
    for _ in range(16):
        forget_plans()
        sources.add(launched(formula, normal(*shape, dtype=BF16))[0].source)
        if len(sources) == count:
            break
    assert len(sources) == count > 1


def explained(formula, *shapes):
    inputs = [np.empty(shape, BF16) for shape in shapes]
    with FusionDefinition() as fd:
        tensors = [ops.cast(fd.from_pytorch(x, static_sizes=True), DataType.Float) for x in inputs]
        fd.add_output(ops.cast(formula(*tensors), DataType.BFloat16))
    (segment,) = fd.explain(inputs, device="simulator").segments
    return segment


@pytest.mark.parametrize("shape, cluster", [((2048, 12288), 1), ((8, 16384), 2)])
def test_wide_rows_keep_to_one_block_unless_they_are_few(shape, cluster):
    segment = explained(lambda a, b, c: standardize(a * b + c), shape, shape, shape)
    assert segment.parameters["cluster"] == cluster


@pytest.mark.parametrize("formula", [standardize, softmax])
def test_long_columns_are_held_without_spills(formula):
    segment = explained(lambda x: formula(x, 0), (2048, 8192))
    assert segment.parameters["persistent"] and segment.kernels[0].local_bytes == 0
