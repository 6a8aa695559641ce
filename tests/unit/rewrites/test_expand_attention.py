"""`sdpfa_fwd` and `sdpfa_bwd` as chains of products, and the calls that stay with the library."""

import numpy as np
import pytest

from fuser_mlir import FuserError, FusionDefinition, ops
from tests.support.plans import schedulers
from tests.support.products import BF16, defined, operand


def heads(*lengths, count=2, width=16, dtype=BF16):
    return [operand(1, count, n, width, dtype=dtype, seed=seed) for seed, n in enumerate(lengths)]


def assert_close(got, want, limit=6e-3):
    got, is_finite = np.asarray(got, "f8"), np.isfinite(want)
    assert np.array_equal(got[~is_finite], want[~is_finite])
    error = got[is_finite] - want[is_finite]
    assert np.linalg.norm(error) <= limit * np.linalg.norm(want[is_finite])


def exact(q, k, v, scale, bias):
    terms = np.exp(q.astype("f8") @ k.astype("f8").mT * scale + bias)
    total = terms.sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        weights, logsumexp = terms / np.where(total, total, 1), np.log(total[..., 0])
    return weights @ v.astype("f8"), logsumexp, weights


def test_a_mask_a_bias_and_a_run_time_scale_join_one_kernel_with_shared_key_heads():
    def attend(q, k, v, bias, mask, scale):
        k, v = (
            ops.reshape(ops.expand(x[:, :, None], [1, 2, 2, 48, 16]), [1, 4, 48, 16])
            for x in (k, v)
        )
        return ops.sdpfa_fwd(q, k, v, bias, mask, scale=scale)[:2]

    (q,), (_, k, v) = heads(40, count=4), heads(1, 48, 48)
    bias, mask = operand(40, 48, seed=3), np.arange(48) % 5 < np.arange(40)[:, None]
    inputs = [q, k, v, bias, mask, 0.3]
    with FusionDefinition() as fd:
        for result in attend(*map(fd.from_pytorch, inputs[:-1]), fd.define_scalar()):
            fd.add_output(result)
    want = exact(q, k.repeat(2, 1), v.repeat(2, 1), 0.3, np.where(mask, bias.astype("f8"), -np.inf))
    for pair in zip(fd.execute(inputs), want, strict=False):
        assert_close(*pair)
    assert schedulers(fd, inputs) == ["chained_products"]


def test_another_fusion_takes_the_gradients_from_what_the_forward_pass_returned():
    q, k, v, grad = heads(40, 48, 48, 40)
    forward = defined(lambda *x: ops.sdpfa_fwd(*x, is_causal=True), [q, k, v])
    inputs = [grad, q, k, v, *forward.execute([q, k, v])]
    backward = defined(lambda *x: ops.sdpfa_bwd(*x[:6], None, True, *x[6:]), inputs)
    output, _, weights = exact(q, k, v, 0.25, np.where(np.tri(40, 48), 0, -np.inf))
    q, k, v, grad = (x.astype("f8") for x in (q, k, v, grad))
    slopes = weights * (grad @ v.mT - (grad * output).sum(-1, keepdims=True)) * 0.25
    want = slopes @ k, slopes.mT @ q, weights.mT @ grad
    for pair in zip(backward.execute(inputs), want, strict=True):
        assert_close(*pair)
    assert schedulers(forward, inputs[1:4]).count("chained_products") == 1
    assert sorted(schedulers(backward, inputs)) == ["chained_products"] * 2 + ["reduction"]


@pytest.mark.parametrize(
    ("inputs", "attend"),
    [
        (heads(40, 40, 40), lambda *x: ops.sdpfa_fwd(*x, dropout_p=0.5)[0]),
        (heads(40, 40, 40), lambda *x: ops.sdpfa_fwd(*x)[1]),
        (heads(40, 40, 40, width=24), lambda *x: ops.sdpfa_fwd(*(y[..., 1:17] for y in x))[0]),
        (heads(40, 40, 40, width=12), lambda *x: ops.sdpfa_fwd(*x)[0]),
        (heads(40, 40, 40, dtype=np.float32), lambda *x: ops.sdpfa_fwd(*x)[0]),
    ],
    ids=["dropout", "no output", "unaligned", "odd width", "f32"],
)
def test_the_library_keeps_what_no_chain_can_run(inputs, attend):
    segments = defined(attend, inputs).explain(inputs).segments
    assert [segment.scheduler for segment in segments] == ["library"]


def test_the_library_keeps_a_dropout_whose_state_is_returned():
    fd = defined(lambda *x: ops.sdpfa_fwd(*x, dropout_p=0.5)[::3], inputs := heads(40, 40, 40))
    assert [s.scheduler for s in fd.explain(inputs).segments] == ["library", "pointwise"]


def test_both_passes_of_one_fusion_drop_the_same_weights():
    """The values are an identity matrix, so the output shows the weights that were kept."""

    def both_passes(grad, *x):
        output, logsumexp, *state = ops.sdpfa_fwd(*x, dropout_p=0.25)
        return output, *ops.sdpfa_bwd(grad, *x, output, logsumexp, 0.25, None, *state)

    grad, q, k = heads(40, 40, 32, width=32)
    inputs = [grad, q, k, v := np.tile(np.eye(32, dtype=BF16), (1, 2, 1, 1))]
    fd = defined(both_passes, inputs)
    results, weights = fd.execute(inputs), exact(q, k, v, 32**-0.5, 0)[2]
    is_kept = results[0] != 0
    assert 0.7 < is_kept.mean() < 0.8 and (is_kept != (fd.execute(inputs)[0] != 0)).any()
    output, (grad, q, k) = weights * is_kept / 0.75, (x.astype("f8") for x in (grad, q, k))
    slopes = (output * grad - weights * (grad * output).sum(-1, keepdims=True)) * 32**-0.5
    for pair in zip(results, (output, slopes @ k, slopes.mT @ q, output.mT @ grad), strict=True):
        assert_close(*pair, limit=1e-2)
    assert schedulers(fd, inputs).count("chained_products") == 3
    with pytest.raises(FuserError, match="cannot know what attention's dropout dropped"):
        fd.validate(inputs)


def test_a_gradient_that_needs_the_library_keeps_its_dropout_there():
    def both_passes(grad, *x):
        output, logsumexp, *state = ops.sdpfa_fwd(*x, dropout_p=0.25)
        return ops.sdpfa_bwd(grad[..., 1:17], *x, output, logsumexp, 0.25, None, *state)

    inputs = [*heads(40, width=24), *heads(40, 40, 40)]
    used = [s.scheduler for s in defined(both_passes, inputs).explain(inputs).segments]
    assert used.count("library") == 2 and "chained_products" not in used


def test_a_returned_log_sum_exp_breaks_no_chain_of_the_gradient():
    def both_passes(grad, *x):
        output, logsumexp, *state = ops.sdpfa_fwd(*x)
        return logsumexp, *ops.sdpfa_bwd(grad, *x, output, logsumexp, None, None, *state)

    fd = defined(both_passes, inputs := heads(40, 40, 48, 48), static=False)
    assert [s.scheduler for s in fd.explain(inputs).segments].count("chained_products") == 3


def test_a_tensor_attends_to_itself_in_one_fusion_with_its_gradient():
    def both_passes(x):
        output, logsumexp, *state = ops.sdpfa_fwd(x, x, x)
        return output, ops.sdpfa_bwd(x, x, x, x, output, logsumexp, None, None, *state)[2]

    (x,) = heads(40)
    fd, (output, _, weights) = defined(both_passes, [x]), exact(x, x, x, 0.25, 0)
    for pair in zip(fd.execute([x]), (output, weights.mT @ x.astype("f8")), strict=True):
        assert_close(*pair)
    assert set(schedulers(fd, [x])) <= {"chained_products", "pointwise"}
