"""Matrix products and attention."""

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition
from fuser_mlir.runtime.library import (
    NUMPY_FUNCTIONS,
    TORCH_FUNCTIONS,
    TORCH_PRODUCTS,
    call_with_torch,
)
from tests.support.defining import define, normal, steps

pytestmark = pytest.mark.usefixtures("library_products")


@pytest.mark.parametrize(
    "left, right",
    [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((2, 1, 3, 4), (6, 4, 5)),
    ],
)
def test_matmul_has_the_shapes_of_numpy(left, right):
    inputs = [normal(*left), normal(*right) + 1]
    fd = define(lambda ops, a, b: ops.matmul(a, b), *inputs)
    fd.validate(inputs, [np.asarray(inputs[0] @ inputs[1])])
    assert steps(fd, inputs) == ["matmul"]


def test_reduced_floats_accumulate_in_float():
    a, b = np.ones((2, 1024), ml_dtypes.bfloat16), np.ones((1024, 3), ml_dtypes.bfloat16)
    (got,) = define(lambda ops, a, b: ops.matmul(a, b), a, b).execute([a, b])
    assert got.dtype == a.dtype and (got == 1024).all()


def test_views_of_inputs_and_of_results_need_no_kernel():
    def build(ops, x, w, bias):
        hidden = ops.reshape(ops.linear(ops.relu(x), w, bias), [6, 2, 4])
        part = ops.slice(ops.permute(w, [1, 0]), [1, 0], [5, 8])
        return ops.neg(ops.matmul(hidden, part))

    x, w, bias = inputs = [normal(6, 5), normal(8, 5), normal(8)]
    fd = define(build, *inputs)
    fd.validate(inputs, [-((np.maximum(x, 0) @ w.T + bias).reshape(6, 2, 4) @ w.T[1:5])])
    assert steps(fd, inputs) == ["pointwise", "linear", "matmul", "pointwise"]


def test_operand_that_no_strides_describe_is_copied():
    x, w = inputs = [normal(3, 4), normal(12, 2)]
    fd = define(lambda ops, x, w: ops.matmul(ops.reshape(ops.permute(x, [1, 0]), [12]), w), x, w)
    fd.validate(inputs, [x.T.reshape(12) @ w])
    assert steps(fd, inputs)[1:] == ["matmul"]


def test_equal_products_are_returned_in_distinct_storage():
    x = normal(3, 3)
    fd = define(lambda ops, x: [ops.matmul(x, x), ops.matmul(x, x)], x)
    assert not np.shares_memory(*fd.validate([x]))
    assert steps(fd, [x]) == ["matmul", "matmul"]


def test_linear_with_a_batched_weight():
    x, w, bias = inputs = [normal(3, 5), normal(2, 4, 5), normal(2, 4)]
    fd = define(lambda ops, *operands: ops.linear(*operands), *inputs)
    fd.validate(inputs, [np.einsum("mk,dnk->mdn", x, w) + bias])


@pytest.mark.parametrize("k", [0, 1])
def test_one_term_or_none_is_a_pointwise_kernel(k):
    x, w, bias = inputs = [normal(2, 3, k), normal(4, k), normal(4)]
    fd = define(
        lambda ops, x, w, b: [ops.linear(x, w, b), ops.matmul(x, ops.permute(w, [1, 0]))], *inputs
    )
    fd.validate(inputs, [x @ w.T + bias, x @ w.T])
    assert set(steps(fd, inputs)) == {"pointwise"}


def test_the_functions_for_torch_and_for_numpy_agree():
    torch = pytest.importorskip("torch")
    q, k, v = normal(1, 2, 3, 4), normal(1, 2, 5, 4), normal(1, 2, 5, 6)
    saved = NUMPY_FUNCTIONS["attention"](q, k, v, 0.0, True, 0.5)
    for name, operands in [
        ("attention", [q, k, v, 0.0, False, np.nan, normal(1, 1, 3, 5)]),
        ("attention_grad", [q, k, v, 0.0, True, 0.5, normal(1, 2, 3, 6), *saved]),
    ]:
        tensors = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in operands]
        outputs = call_with_torch(torch, TORCH_FUNCTIONS[name], tensors)
        for got, want in zip(outputs, NUMPY_FUNCTIONS[name](*operands), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("linear", [(1, 2, 3, 4), (1, 2, 5, 4), (1, 1, 5)]),
        ("linear", [(1, 2, 3, 4), (5, 4), (1,)]),
        ("linear", [(3, 4), (5, 4), (5,)]),
        ("linear", [(4,), (5, 4)]),
        ("matmul", [(3, 4), (4, 5)]),
        ("matmul", [(2, 3, 4), (2, 4, 5)]),
        ("matmul", [(2, 3, 4), (1, 4, 5)]),
        ("matmul", [(2, 3, 4), (4, 5)]),
        ("matmul", [(3, 4), (2, 4, 5)]),
        ("matmul", [(4,), (2, 4, 5)]),
        ("matmul", [(4,), (4,)]),
    ],
)
@pytest.mark.parametrize("is_reversed", [False, True])
def test_torchs_products_write_into_their_allocation(name, shapes, is_reversed):
    torch = pytest.importorskip("torch")
    operands = [normal(*shape) for shape in shapes]
    (want,) = NUMPY_FUNCTIONS[name](*operands)
    memory = np.full(np.shape(want), np.nan, np.float32, order="F" if is_reversed else "C")
    TORCH_PRODUCTS[name](torch, torch.from_numpy(memory), *map(torch.tensor, operands))
    np.testing.assert_allclose(memory, want, atol=1e-5)


def test_bad_operands_are_refused():
    with pytest.raises(RuntimeError, match="matmul: the operands must have one type"):
        define(lambda ops, a, b: ops.matmul(a, b), normal(2, 2), normal(2, 2, dtype=np.float64))
    fd = define(lambda ops, a, b: ops.matmul(a, b), normal(2, 3), normal(3, 2))
    with pytest.raises(RuntimeError, match="contracted sizes differ"):
        fd.execute([normal(2, 3), normal(4, 2)])


def attention_and_gradients(tensors, dropout_p=None, is_causal=None, scale=None):
    def build(ops, grad, *inputs):
        options = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
        output, logsumexp, *state = ops.sdpfa_fwd(*inputs, **options)
        saved = output, logsumexp, dropout_p, is_causal, *state, scale
        return [output, *ops.sdpfa_bwd(grad, *inputs, *saved)]

    return define(build, *tensors)


def check_attention_against_torch(device, dtype, is_causal, tolerance):
    torch = pytest.importorskip("torch")
    generator = torch.Generator().manual_seed(0)
    tensors = [torch.randn(2, 3, 40, 16, generator=generator).to(device, dtype) for _ in range(4)]
    fd = attention_and_gradients(tensors, is_causal=is_causal, scale=0.3)
    grad, *inputs = (tensor.double().requires_grad_() for tensor in tensors)
    output = torch.nn.functional.scaled_dot_product_attention(
        *inputs, is_causal=is_causal, scale=0.3
    )
    wanted = [output, *torch.autograd.grad(output, inputs, grad)]
    for got, want in zip(fd.execute(tensors), wanted, strict=True):
        torch.testing.assert_close(got, want.to(dtype), rtol=tolerance, atol=tolerance)
    if dtype is torch.float32:  # narrower types run as chains on Hopper
        calls = [step for step in steps(fd, tensors) if "attention" in step]
        assert calls == ["attention", "attention_grad"]


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_agrees_with_torch(is_causal):
    check_attention_against_torch("cpu", pytest.importorskip("torch").float32, is_causal, 1e-4)


def test_attention_with_a_mask_a_bias_and_a_run_time_scale():
    q, k, v, bias = normal(1, 2, 3, 4), normal(1, 2, 5, 4), normal(1, 2, 5, 6), normal(3, 5)
    mask = np.arange(15).reshape(3, 5) % 3 != 0
    with FusionDefinition() as fd:
        tensors = [fd.from_pytorch(x) for x in (q, k, v, bias, mask)]
        output, logsumexp, seed, offset = fd.ops.sdpfa_fwd(*tensors, scale=fd.define_scalar())
        fd.add_output(output)
        fd.add_output(logsumexp)
    assert (seed.dtype(), seed.ndim, offset.ndim) == (DataType.UInt64, 1, 0)
    weights = np.exp(q @ k.mT * np.float32(0.25) + bias) * mask
    wanted = [weights / weights.sum(-1, keepdims=True) @ v, np.log(weights.sum(-1))]
    fd.validate([q, k, v, bias, mask, 0.25], wanted)


def check_dropout_is_the_same_in_both_directions(convert, tolerance):
    """With identities as the value and the gradient, both results are the dropped weights."""
    eye = np.broadcast_to(np.eye(32, dtype=np.float32), (1, 2, 32, 32)).copy()
    tensors = [convert(x) for x in (eye, normal(1, 2, 32, 32) / 4, eye, eye)]
    output, _, _, grad_value = attention_and_gradients(tensors, dropout_p=0.25).execute(tensors)
    assert 0.2 < int((output == 0).sum()) / eye.size < 0.3
    assert abs(output - grad_value.mT).max() < tolerance


def test_attention_dropout():
    check_dropout_is_the_same_in_both_directions(np.asarray, 1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("bfloat16", 6e-2)])
def test_attention_on_cuda_tensors(dtype, tolerance):
    torch = pytest.importorskip("torch")
    own = getattr(torch, dtype)
    check_attention_against_torch("cuda", own, True, tolerance)
    check_dropout_is_the_same_in_both_directions(
        lambda x: torch.from_numpy(x).to("cuda", own), 2e-3
    )


@pytest.mark.gpu
def test_products_of_cuda_tensors():
    torch = pytest.importorskip("torch")
    x, w, bias = (torch.from_numpy(normal(*s)).cuda() for s in [(3, 6, 16), (8, 16), (8,)])
    fd = define(
        lambda ops, x, w, b: ops.matmul(ops.permute(ops.linear(x, w, b), [0, 2, 1]), ops.neg(x)),
        x,
        w,
        bias,
    )
    with torch.autocast("cuda"):
        (got,) = fd.execute([x, w.requires_grad_(), bias])
    torch.testing.assert_close(got, (x @ w.detach().T + bias).mT @ -x, rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype, batch", [("float32", (2, 3)), ("float16", (2, 2, 3))])
def test_masked_attention_on_cuda_tensors(dtype, batch):
    torch = pytest.importorskip("torch")
    shapes = [(*batch, 21, 16), (*batch, 37, 16), (*batch, 37, 8)]
    tensors = [torch.from_numpy(normal(*shape, dtype=dtype)).cuda() for shape in shapes]
    tensors.append(torch.from_numpy(normal(21, 37) > 0).cuda())
    fd = define(lambda ops, q, k, v, mask: ops.sdpfa_fwd(q, k, v, mask=mask)[:2], *tensors)
    query, key, value = (tensor.double() for tensor in tensors[:3])
    scores = (query @ key.mT / 4).masked_fill(~tensors[3], -torch.inf)
    wanted = [scores.softmax(-1) @ value, scores.logsumexp(-1)]
    for got, want in zip(fd.execute(tensors), wanted, strict=True):
        torch.testing.assert_close(got.double(), want, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("shape", [(8,), (2, 8), (3, 2, 8)])
@pytest.mark.parametrize("library", ["the fusion's", "torch"])
def test_a_16_bit_linear_rounds_once(shape, library):
    """The product is 257, which bfloat16 cannot hold, and the bias is -256."""
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.ones(shape[::-1], dtype=torch.bfloat16, device=device).permute(
        *range(len(shape))[::-1]
    )
    weight = x.new_tensor([[256, 1, 0, 0, 0, 0, 0, 0]] * 8)
    bias = x.new_full((8,), -256)
    if library == "torch":
        TORCH_PRODUCTS["linear"](torch, y := x.new_empty(shape), x, weight, bias)
    else:
        (y,) = define(lambda ops, *inputs: ops.linear(*inputs), x, weight, bias).execute(
            [x, weight, bias]
        )
    assert y.shape == shape and y.unique().tolist() == [1]


@pytest.mark.parametrize("dtype", ["half", "float32"])
def test_attention_without_queries(dtype):
    torch = pytest.importorskip("torch")
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", getattr(torch, dtype)
    query, key = (torch.ones(1, 2, n, 16, dtype=dtype, device=device) for n in (0, 4))
    fd = define(lambda ops, *inputs: ops.sdpfa_fwd(*inputs)[0], query, key, key)
    assert fd.execute([query, key, key])[0].cpu().shape == query.shape
