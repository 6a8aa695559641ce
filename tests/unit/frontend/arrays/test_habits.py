"""The same line gives the same result on a library's arrays and on traced tensors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fuser_mlir import DataType, FuserError, jit, ops
from fuser_mlir.frontend.tracing.trace import Trace
from fuser_mlir.runtime.arrays.kinds import to_numpy
from tests.support.derivatives import on_reference

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.normal(size=(3, 4)),
    "t": RNG.normal(size=(2, 3, 4)),
    "v": RNG.normal(size=4),
    "i": RNG.integers(-2, 2, (3, 2)),
    "n": np.array([2, 0, 1]),
}
BOTH = """
x.sum(-1), x.mean(), x.T, t.mT, x.max(), x.argmax(1), x.cumsum(1), x.prod(0), x.std(), x.var(0)
x.reshape(2, 6), x.reshape((-1,)), x.flatten(), x.ravel(), x[:1].squeeze(), t.swapaxes(0, 2)
x.repeat(2) if xp is np else x.repeat(2, 1)
(x > 0).any(0), (x > 0).all(), x.clip(-1, 1), x.round(), x * len(x), x.sum(axis=0, keepdims=True)
xp.exp(x), xp.where(x > 0, x, 0.5), xp.sum(x, 1), xp.stack([x, x], 1), xp.outer(v, v)
xp.zeros_like(x)
xp.maximum(x, v), xp.arctan2(x, v), xp.cumsum(x, 0), xp.tril(x), xp.roll(x, 1, 0)
xp.nan_to_num(x / 0)
xp.linalg.norm(x), xp.linalg.norm(x, axis=1), xp.concatenate([x, x]), xp.amax(t, (0, 2))
xp.dot(v, v)
x[n], x[:, n], x[i], t[:, i], t[i, :, i], t[..., i, None], x[n[0]], x[[0, -1]], x[n, [1, 2, 3]]
t[0, :, n], t[:, 1, n], t[i, 1], t[i[:, :1], n], t[n[1:], n[1:]]
xp.einsum("ij,j", x, v), xp.einsum("bij,kj->bki", t, x), xp.einsum("...j,j->...", t, v)
xp.einsum("bij->jb", t)
xp.einsum("ii", x[:, :3]), xp.einsum("bij,bij->b", t, t), xp.einsum("ij,k,bij->kb", x, v, t)
xp.einsum("ij,kj", i, i)
xp.einsum("bij,cij->bc", t, t), xp.einsum("bij,ij->bij", t, x), xp.einsum("ij,kj->ik", x, x[:, :1])
"""
NUMPY = """
x * np.finfo(x.dtype).eps, x * np.issubdtype(i.dtype, np.integer)
x[x.__array_namespace__().arange(3), n], t[:, x.__array_namespace__().arange(2), n[1:]]
x.max(1), x.min(0, keepdims=True), x.var(ddof=1), t.transpose(), t.transpose(1, 0, 2), x.cumsum()
x.copy()
x.astype(np.float32), x.astype("int32"), np.float32(2) * x, np.float64(0.5) < x, np.power(2, x)
x.dot(v)
x / np.sqrt(x.shape[-1]), x / np.prod(x.shape), x * x.size, np.transpose(t, (0, 2, 1)), x.take(n)
*np.split(x, 2, axis=1), *np.split(x, [1]), np.pad(x, 1)
np.pad(x, ((0, 1), (2, 0)), constant_values=3)
np.linalg.norm((i * 50).astype(np.int8)).astype(np.float32), np.mean(i, dtype=np.int64)
np.dot(x, 2), np.copysign(n, x[:, 0]), np.nan_to_num(i), np.sort(x, None)
np.expand_dims(x, (0, 2)), np.clip(x, a_min=0, a_max=None), np.sort(x), np.mean(x, dtype=np.float32)
"""
TORCH = """
F.layer_norm(t, (3, 4), x, x), F.rms_norm(x, x.shape[1:], v), F.normalize(x), F.elu(x, 0.5)
F.cross_entropy(x, n), F.cross_entropy(x, n, ignore_index=0, label_smoothing=0.1)
F.cross_entropy(t.mT, n.expand(2, 3), reduction="none"), F.embedding(n, x, 1), *torch.var_mean(x, 1)
F.mse_loss(x, t[0]), F.l1_loss(x, t[0], reduction="sum"), F.huber_loss(x, t[0], "none", 0.7)
F.smooth_l1_loss(x, t[0], beta=0.5), F.smooth_l1_loss(x, t[0], beta=0), F.nll_loss(x, n, None)
F.binary_cross_entropy_with_logits(x * 30, t[0].sigmoid(), v, pos_weight=v), F.one_hot(n[0], 3)
F.kl_div(x, t[0].relu(), reduction="batchmean"), F.kl_div(x, t[0], None, None, "none", True)
torch.ones((x.shape[0], x.shape[0]), dtype=torch.bool).tril(), i.sum(dtype=torch.int32)
*x.max(1), x.min(dim=0, keepdim=True).values, torch.max(x, v), x.sum(1, True), x.var(1, False)
x.size(0) * x
t.transpose(0, 2), t.permute(2, 0, 1), t.flatten(1), t.unflatten(2, (2, 2)), x.view(4, 3), x.t()
x.squeeze(0)
x.unsqueeze(1).expand(-1, 2, -1), v.expand_as(x), x.repeat_interleave(2, dim=1), x.flip(1)
torch.flip(t, dims=[0, 1])
*x.chunk(2, -1), *v.chunk(3), *torch.split(x, [1, 3], 1), *torch.split(x, 2), *x.unbind()
x.narrow(1, -3, 2)
x.float(), x.to(torch.float16), x.half().type_as(v), x.to(dtype=i.dtype, device=x.device), x.long()
x.contiguous()
x.softmax(-1), F.softmax(x, dim=0), F.log_softmax(x, -1), x.logsumexp(1)
torch.logsumexp(x - torch.inf, 0, True)
F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.relu(x), F.softplus(x * 20), F.logsigmoid(x)
F.leaky_relu(x), F.scaled_dot_product_attention(t, t, t, is_causal=True)
F.scaled_dot_product_attention(x, x, t[0], x[:, :3] > 1, scale=0.3)
F.scaled_dot_product_attention(t[None], t[None, :1], t[None, 1:], x[:, :3], enable_gqa=True)
torch.sigmoid(x), x.pow(2).mean(-1, keepdim=True).rsqrt(), torch.special.erf(x), x.clamp(min=0)
x.clamp_max(v)
x.masked_fill(x > 0, -torch.inf), x.add(v, alpha=2), x.div(0.3, rounding_mode="floor")
x.lerp(v, 0.3), x.norm(dim=1)
x.gather(1, n[:, None]), x.index_select(0, n), x.scatter(1, n[:, None], 9.0)
x.scatter_add(1, n[:, None], x)
*x.sort(descending=True), *x.topk(2), F.one_hot(n, 4), F.pad(x, (1, 2)), F.linear(t, x, x[:, 0])
torch.cat((x, x), dim=1)
x[torch.arange(x.shape[0], device=x.device), n], torch.ones(2, 3, device=x.device), x.new_zeros(2)
x.triu(diagonal=1)
torch.nn.GELU()(x), F.dropout(x, 0.3, training=False), F.dropout(x, 0.0), x.detach().clone()
x * x.numel(), x.where(x > 0, v), x.sum(()), x.amax([]), x.std(()), (x > 0).any(()), *x[:0].chunk(2)
*t.split(1, 2), *x.split([1, 3], dim=-1), x.addcmul(x, v, value=2), torch.addcdiv(x, x, v)
torch.arange(x.shape[1], dtype=x.dtype, device=x.device), torch.ones(2, dtype=i.dtype)
torch.tensordot(t, x, 2), torch.full(x.shape, 2.5, dtype=x.dtype)
torch.cat([x.half(), x.float()]), torch.cat([(x.half() * 2).float() / 3, x.half()])
"""
WRITES = """
x[0] = v
x[1:, -1] = 7
x[-1, 1:3] += v[:2]
x[:, None, 0] = x[:, 3:] * 2
x[...] = v
x[::2, 1::2] *= 2
x[n[:2]] = v
t[:, n, n] -= 1
x[x < 0] = 0
t[:, x > 0] = 1.5
t[t[..., 0] > 0] = v
row = t[1]; row[0] += v; row *= 2
y = x * 2; y[0] += 1; x[:] = y
n[1] = 2.0
t[:, n[0]] = v; x[i[0, 0], 1:] = t[0, 2, 1:]
x[2:1] = 5
"""


def lines(text):
    return text.strip().splitlines()


def arrays_of(library):
    copies = [array.copy() for array in ARRAYS.values()]
    return copies if library is np else list(map(torch.from_numpy, copies))


def scope(library, arrays):
    return {
        "xp": library,
        "np": np,
        "torch": torch,
        "F": F,
        **dict(zip(ARRAYS, arrays, strict=True)),
    }


@pytest.mark.parametrize(
    ("library", "expression"),
    [(np, line) for line in lines(BOTH) + lines(NUMPY)]
    + [(torch, line) for line in lines(BOTH) + lines(TORCH)],
    ids=lambda value: getattr(value, "__name__", None) or value[:30],
)
def test_an_expression(library, expression):
    def function(*arrays):
        return eval(f"[{expression}]", scope(library, arrays))

    with np.errstate(all="ignore"):
        expected = list(map(to_numpy, function(*arrays_of(library))))
    for found, wanted in zip(on_reference(function, *arrays_of(library)), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6, 1e-12, strict=True)


@pytest.mark.parametrize(
    ("library", "statement"),
    [(np, line) for line in lines(WRITES)]
    + [(torch, "x.mul_(2).add_(v); t[0].zero_(); v.copy_(x[1])")]
    + [(library, "y = +v; y += 1; x @= x.T @ x") for library in (np, torch)],
)
def test_a_write_reaches_the_caller(library, statement):
    def function(*arrays):
        exec(statement, scope(library, arrays))

    function(*(expected := arrays_of(library)))
    jit(function)(*(found := arrays_of(library)))
    for array, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(array, wanted, 1e-12)


def test_a_tie_with_a_tensor_of_bounds_has_torchs_gradient():
    rows = [[0.0, 1, 2, 3, 1], [0, 0, 2, 5, 2], [1, 1, 2, 4, 3]]
    inputs = [torch.Tensor(row).requires_grad_() for row in rows]
    found, wanted = (
        torch.autograd.grad(clamp(*inputs).sum(), inputs)
        for clamp in (jit(lambda *x: torch.clamp(*x)), torch.clamp)
    )
    torch.testing.assert_close(found, wanted)


def test_one_block_is_written_without_touching_the_rest():
    @jit
    def append(cache, position, row):
        cache[:, position] = row

    fd, _ = append.definition_for(ARRAYS["t"], np.array(1), ARRAYS["v"])
    assert "fuser.update_at" in fd.to_mlir() and "fuser.update " not in fd.to_mlir()


def test_a_changed_copy():
    x, n = ARRAYS["x"], np.array([0, 0, 2])
    kept, replaced, added = on_reference(lambda x, n: (x, x.at[1].set(0), x.at[n].add(1)), x, n)
    np.testing.assert_equal([kept, replaced], [x, x * [[1], [0], [1]]])
    np.testing.assert_allclose(added, x + [[2], [0], [1]])


@pytest.mark.parametrize(
    "statement", ["x[n + 1, n]", "x[n, n - 5]", "x[3] = 0", "x[n[0] + 1] = 0", "x[n + 1] = 0"]
)
def test_an_index_out_of_range(statement):
    def function(*arrays):
        exec(f"y = {statement}" if "=" not in statement else statement, names := scope(np, arrays))
        return names.get("y")

    with pytest.raises(FuserError, match="out of range|must lie within"):
        jit(function)(*(arrays := arrays_of(np)))
    np.testing.assert_equal(arrays[0], ARRAYS["x"])


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_that_is_no_class(label):
    with pytest.raises(FuserError, match="out of range"):
        jit(lambda labels: F.one_hot(labels, 3))(torch.tensor([0, label]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: F.conv1d(x, x), "torch's conv1d cannot be traced"),
        (lambda x: np.fft.fft(x), "numpy's fft cannot be traced"),
        (lambda x: F.softmax(x, dim=2), "softmax: axis 2 is out of range"),
        (lambda x: F.softmax(x), "softmax: dim must be given"),
        (lambda x: torch.equal(x, x), "equal: its result depends on the data"),
        (lambda x: F.cross_entropy(x, x.argmax(1), reduce=False), "the option reduce cannot"),
        (lambda x: F.dropout(x, 1.5), "between 0 and 1"),
        (lambda x: x.flatten(1, 0), "cannot come after"),
        (lambda x: np.pad(x, -1), "cannot be negative"),
        (lambda x: x.narrow(1, 2, 3), "must lie within axis 1"),
        (lambda x: x.view(torch.int32), "cannot be read as another type"),
        (lambda x: x.div(2, rounding_mode="up"), "the rounding mode must be"),
        (lambda x: np.reciprocal(x.long()), "write 1 / x"),
        (lambda x: x.sum(where=x > 0), "unexpected keyword argument 'where'"),
        (lambda x: torch.exp(x, out=x), "out"),
        (lambda x: x.to("cuda"), "no element type"),
        (lambda x: torch.ones(4) * x, "pass the array as an argument"),
        (lambda x: np.asarray(x), "it is no NumPy array"),
    ],
)
def test_an_error_has_the_line(function, message):
    with pytest.raises((FuserError, TypeError), match=message) as caught:
        jit(function)(torch.ones(3, 4))
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}:")


def test_the_functions_of_torch_leave_a_trace_that_is_kept(monkeypatch):
    traces, build = [], Trace.__init__
    monkeypatch.setattr(Trace, "__init__", lambda *args: traces.append(0) or build(*args))
    function = jit(lambda x: F.gelu(F.softmax(torch.exp(x), -1)) + F.relu(x) + np.sin(x))
    for _ in range(3):
        function.definition_for(torch.ones(3, 4))
    assert len(traces) == 1


def test_what_only_arithmetic_has_widened_is_rounded_for_a_product():
    def types(x):
        assert ((x * 2) @ x.T).dtype is torch.cat([x + 1, x]).dtype is DataType.BFloat16
        assert ops.cast(x, torch.float16).dtype is ops.cast(x, np.float16).dtype is DataType.Half
        return x.float() @ x.T

    with pytest.raises(FuserError, match="matmul: the operands must have one type"):
        jit(types)(torch.ones(3, 4, dtype=torch.bfloat16))
