"""Each reason for a boundary, and that removing the reason removes the boundary."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition
from fuser_mlir.explanation import boundaries
from fuser_mlir.scheduling.common import scheduler
from fuser_mlir.scheduling.segmentation import segmenter
from tests.support.defining import define, normal

X, W = normal(16, 32), normal(32, 32)


def explained(build, *inputs):
    return define(build, *inputs).explain(inputs, device="simulator")


def causes(explanation):
    return {(each.first, each.second): each.cause for each in explanation.boundaries}


def test_a_segment_set_is_named_with_its_line():
    def build(ops, x):
        return ops.cos(ops.segment_set(ops.sin(x)))

    (boundary,) = explained(build, X).boundaries
    line = build.__code__.co_firstlineno + 1
    assert boundary.reason == f"the segment_set at test_boundaries.py:{line} asks for it"
    assert [(t.shape, t.bytes) for t in boundary.tensors] == [((16, 32), X.nbytes)]
    assert not explained(lambda ops, x: ops.cos(ops.sin(x)), X).boundaries


def test_a_library_call_and_the_cycle_around_it(library_products):
    def build(ops, x, w):
        total = ops.sum(x, [1], keepdim=True)
        return ops.add(ops.matmul(ops.div(x, total), w), total)

    found = explained(build, X, W)
    assert causes(found) == {(0, 1): "schedulers", (1, 2): "schedulers", (0, 2): "cycle"}
    assert found.boundaries[-1].reason.startswith("segment 1 needs segment 0 and must run before")
    assert (found.segments[1].calls, found.segments[1].kernels) == (("matmul",), ())


def test_the_refusal_of_each_scheduler():
    def build(ops, x):
        columns = ops.sum(x, [0], keepdim=True)
        return ops.max(ops.sub(x, columns), [1])

    (boundary,) = explained(build, X).boundaries
    first = build.__code__.co_firstlineno
    assert boundary.cause == "schedulers"
    assert boundary.refusals["pointwise"] == "it has a reduction"
    assert boundary.refusals["reduction"].endswith("reduce different axes")
    for origin in (
        f"(sum at test_boundaries.py:{first + 1})",
        f"max at test_boundaries.py:{first + 2}",
    ):
        assert origin in boundary.refusals["reduction"]


def test_a_scatter():
    found = explained(lambda ops, x, i: ops.scatter(x, i, 1.0, 1), X, np.zeros((len(X), 2), int))
    assert causes(found) == {(0, 1): "segment_set", (1, 2): "standalone"}
    assert found.boundaries[1].reason.startswith("the scatter at ")


def test_the_op_limit(monkeypatch):
    for module in (boundaries, scheduler, segmenter):
        monkeypatch.setattr(module, "MAX_WORK", 8)

    def build(ops, x):
        for _ in range(6):
            x = ops.sin(ops.cos(x))
        return x

    (boundary,) = explained(build, X).boundaries
    assert boundary.cause == "limit"
    assert boundary.reason == "together they have 12 ops, and the limit for one kernel is 8"


def test_an_update_that_must_wait():
    with FusionDefinition() as fd:
        x, running = fd.from_pytorch(X), fd.from_pytorch(X[0])
        fd.add_output(fd.ops.sum(fd.ops.mul(x, running), [0]), running)
    (boundary,) = fd.explain([X, X[0].copy()], device="simulator").boundaries
    assert boundary.cause == "in_place"
    assert "overwrites %t1" in boundary.reason and "not elementwise" in boundary.reason


def test_segments_with_nothing_in_common():
    found = explained(lambda ops, x, w: [ops.sum(x, [0]), ops.sum(w, [1])], X, W)
    assert causes(found) == {(0, 1): "unrelated"}
    assert found.boundaries[0].tensors == ()


def test_a_shared_single_value_is_no_reason_to_join():
    def build(ops, x, w, one):
        return [ops.sum(ops.mul(x, one), [0]), ops.sum(ops.mul(w, one), [1])]

    (boundary,) = explained(build, X, W, normal(1, 1)).boundaries
    assert boundary.reason == "they share only single values, so joining them saves no traffic"


@pytest.mark.parametrize("seed", range(6))
def test_connected_segments_always_have_an_obstacle(seed):
    """Else the segmenter has a reason that explanations do not know."""
    rng = np.random.default_rng(seed)
    with FusionDefinition() as fd:
        ops, values = fd.ops, [fd.from_pytorch(W) for _ in range(3)]
        steps = [
            lambda a, b: ops.add(a, b),
            lambda a, b: ops.mul(ops.exp(a), b),
            lambda a, b: ops.sub(a, ops.sum(b, [0], keepdim=True)),
            lambda a, b: ops.sub(a, ops.max(b, [1], keepdim=True)),
            lambda a, b: ops.add(a, ops.permute(b, [1, 0])),
            lambda a, b: ops.segment_set(a),
            lambda a, b: ops.matmul(a, b),
        ]
        for _ in range(6):
            step = steps[rng.integers(len(steps))]
            values.append(step(values[-1], values[rng.integers(len(values))]))
        fd.add_output(values[-1])
        for target in values[: seed % 3]:
            fd.add_output(ops.add(target, values[rng.integers(3, len(values))]), target)
    found = fd.explain([W.copy() for _ in range(3)], device="simulator")
    assert [b for b in found.boundaries if b.tensors and b.cause == "untried"] == []
    assert {b.second for b in found.boundaries} == set(range(1, len(found.segments)))
