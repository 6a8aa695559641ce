"""A softmax that shifts its scores by more than their maximum still runs in one kernel."""

import numpy as np
import pytest

from fuser_mlir import ops
from tests.support.attention import attention, hide, softmax, with_sinks
from tests.support.chains import assert_close, qkv, run


def by_concatenation(scores, sinks):
    return softmax(ops.cat([scores, ops.expand(sinks, [*scores.shape()[:-1], 1])], -1))[..., :-1]


@pytest.mark.parametrize("weigh", [with_sinks, by_concatenation])
@pytest.mark.parametrize("sink", [1.5, 300.0, -300.0])
def test_a_sink_takes_a_share_of_each_row(weigh, sink):
    def function(q, k, v, sinks):
        return attention(q, k, v, lambda s, i, j: hide(s, j < i), lambda s: weigh(s, sinks))

    (q, k, v), sinks = qkv(8, 40, 8), np.array([0, sink], "f4").reshape(2, 1, 1)
    scores = q.astype("f8") @ k.astype("f8").swapaxes(1, 2) * 0.75
    weights = np.exp(scores) * np.tri(8, 40, -1)
    weights /= weights.sum(-1, keepdims=True) + np.exp(sinks.astype("f8"))
    assert_close(run(function, [q, k, v, sinks])[0], weights @ v.astype("f8"))


def test_the_shift_may_be_a_log_sum_exp():
    def weigh(scores):
        peak = ops.max(scores, [-1], keepdim=True)
        total = ops.sum(ops.exp(scores - peak), [-1], keepdim=True)
        return ops.exp(scores - (peak + ops.log(total)))

    inputs = qkv(8, 40, 8)
    (got,) = run(lambda *qkv: attention(*qkv, weigh=weigh), inputs)
    assert_close(got, run(attention, inputs)[0], 5e-3)
