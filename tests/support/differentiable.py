"""Small programs in f64, each with its inputs, that between them have every op with a gradient."""

import numpy as np

from fuser_mlir import DataType, ops
from fuser_mlir.dialects import fuser
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.frontend.ops.ordering import extreme_with_position
from fuser_mlir.frontend.values import emit, ir_value
from tests.support import attention

RNG = np.random.default_rng(1)


def normal(*shape):
    return np.asarray(RNG.normal(size=shape))


def indices(high, *shape, low=0):
    return RNG.integers(low, high, shape)


def with_zeros(x):
    """The rows have no zero, one and two."""
    x[1, 1] = x[2, 0] = x[2, 3] = 0
    return x


def contraction(a, b):
    (k, m), (n, _) = (ir_value(x).type.shape for x in (a, b))
    axes = [Base(0, m), Base(1, n), Base(2, k, IterType.REDUCTION)]
    return emit(
        fuser.ContractOp.make([*map(ir_value, (a, b))], None, axes, left=(2, 0), right=(1, 2))
    )


def slices(x, starts):
    return emit(fuser.SlicesOp.make([ir_value(x), ir_value(starts)], length=3))


def scatter_reduce(reduce):
    return lambda x, at, values: ops.scatter_reduce(x, at, values, 1, reduce)


def log_softmax(x):
    shifted = x - ops.max(x, -1, True)
    return shifted - ops.log(ops.sum(ops.exp(shifted), -1, True))


def shift_that_does_not_cancel(x):
    weights = ops.exp(x - ops.max(x, -1, True))
    return weights / ops.sum(weights, 0, True)


def softmax_with_dropout(x, v, kept):
    return ops.where(kept, attention.softmax(x) / 0.7, 0.0) @ v


def division_after_the_product(x, v):
    weights = ops.exp(x - ops.max(x, -1, True))
    return weights @ v / ops.sum(weights, -1, True)


QKV = normal(1, 2, 5, 4), normal(1, 2, 6, 4), normal(1, 2, 6, 4)
CASES = {
    "where": (lambda x, y: ops.where(x > 0, x, y), normal(3, 4), normal(4)),
    "rank 0": (lambda x, s: (x * s, s * s), normal(3, 4), normal()),
    "float argument": (lambda x, p: x**p * p, abs(normal(3, 4)), 1.5),
    "constant powers": (lambda x: (x**0, x**1, x**2, x**3, x**-1), normal(5)),
    "bounds": (lambda x: (ops.relu(x), ops.clamp(x, -0.5, 0.5)), normal(9)),
    "casts": (lambda x: ops.cast(ops.cast(x * 3, DataType.Int), x.dtype) * x, normal(5)),
    "same output twice": (lambda x: (x, x, x * x), normal(3)),
    "unused input": (lambda x, y: x * 2, normal(3), normal(3)),
    "product with zeros": (lambda x: ops.prod(x, 1), with_zeros(normal(3, 5))),
    "running product with zeros": (lambda x: ops.cumprod(x, 1), with_zeros(normal(3, 5))),
    "recurrence": (lambda a, b: ops.linear_recurrence(a, b, 1), normal(3, 1), normal(3, 6)),
    "extreme with position": (lambda x: extreme_with_position("arg_max", x, 1, True), normal(3, 5)),
    "variance": (lambda x: ops.var_mean(x, [0]), normal(4, 3)),
    "sum of all": (lambda x, y: ops.sum(x + y), normal(3, 1), normal(4)),
    "sum of an axis of one": (lambda x: ops.sum(x, 1), normal(3, 1)),
    "empty": (lambda x, y: ops.sum(x * y, 0), normal(0, 3), normal(3)),
    "full": (lambda s: ops.full([2, 3], s, s.dtype), normal()),
    "expand": (lambda x: ops.expand(x, [2, 3, 4]), normal(3, 1)),
    "expanded input": (lambda x: ops.sum(x * x, 0), np.broadcast_to(normal(4), (3, 4))),
    "permute": (lambda x: ops.permute(x, [2, 0, 1]), normal(2, 3, 4)),
    "reshape": (lambda x: ops.reshape(x * x, [-1, 2]) ** 2, normal(3, 4)),
    "slices": (lambda x: (x[1:, ::2], x[::-1, 1], x[-1]), normal(3, 5)),
    "halves": (lambda x: x[:, : x.size(1) // 2] * x[:, x.size(1) // 2 :], normal(3, 6)),
    "overlapping halves": (lambda x: x[:4] * x[2:], normal(6)),
    "slice that turns out to broadcast": (lambda x, y: ops.sin(x[2:] * y), normal(3), normal(4)),
    "size from a float": (lambda x, p: x[: ops.cast(p * 2, DataType.Int)] ** 2, normal(5), 1.6),
    "pad": (lambda x, fill: ops.pad(x, [1, -1, 2, 0], fill), normal(3, 4), normal()),
    "cat": (lambda x, y: ops.cat([x, y, x], 1) ** 2, normal(3, 1), normal(3, 4)),
    "gather": (lambda x, at: ops.gather(x, at, 1), normal(3, 5), indices(5, 2, 7)),
    "one pick": (
        lambda x, at: ops.take_along_axis(x, at, 1),
        normal(3, 5),
        indices(5, 3, 1, low=-5),
    ),
    "picks from one line": (
        lambda x, at: ops.take_along_axis(x, at, 1),
        normal(1, 5),
        indices(5, 3, 4),
    ),
    "index_select": (lambda x, at: ops.index_select(x, at, 1), normal(3, 5), indices(5, 7)),
    "embedding": (lambda at, x: ops.embedding_fwd(at, x), indices(5, 2, 6), normal(5, 3)),
    "sort": (lambda x: (ops.sort(x)[0], ops.topk(x, 2, 0)[0]), normal(3, 5)),
    "row slices": (slices, normal(6, 2), np.array([0, 1, 5, -2], np.int32)),
    "scatter": (
        lambda x, at, y: ops.scatter(x, at, y, 1),
        normal(3, 4),
        indices(4, 2, 6),
        normal(3, 7),
    ),
    "scatter a scalar": (
        lambda x, at, y: ops.scatter(x, at, y, 0),
        normal(4),
        indices(4, 6),
        normal(),
    ),
    **{
        f"scatter {name}": (scatter_reduce(name), normal(3, 4), indices(4, 3, 6), normal(3, 6))
        for name in ("sum", "prod", "amax", "amin")
    },
    "scatter zeros": (
        scatter_reduce("prod"),
        normal(3, 2),
        indices(2, 3, 5),
        with_zeros(normal(3, 5)),
    ),
    "unfold": (
        lambda x, fill: ops.unfold(x, [3, 2], [2, 1], 1, [1, 2], fill),
        normal(7, 6),
        normal(),
    ),
    "unfold to the nearest": (lambda x: ops.unfold(x, [4], 1, 3, value=None), normal(2, 5)),
    "fold": (lambda x: ops.fold(x, [7], 2), normal(3, 3)),
    "pools": (lambda x: (ops.max_pool(x, [3], 2, 1), ops.avg_pool(x, [2, 2])), normal(4, 7)),
    "adaptive pool": (lambda x: ops.adaptive_avg_pool(x, [3]), normal(2, 7)),
    "interpolation": (lambda x: ops.interpolate(x, [11], mode="cubic"), normal(2, 4)),
    "depthwise": (lambda x, w: ops.depthwise_conv(x, w), normal(2, 3, 6), normal(3, 1, 2)),
    **{
        f"matmul {a} {b}": (ops.matmul, normal(*a), normal(*b))
        for a, b in [
            ((3, 4), (4, 5)),
            ((4,), (4,)),
            ((4,), (2, 4, 5)),
            ((2, 3, 4), (4,)),
            ((2, 3, 4), (4, 5)),
            ((3, 4), (2, 4, 5)),
            ((2, 1, 3, 4), (6, 4, 1)),
        ]
    },
    "transposed operands": (
        lambda a, b: attention.turned(a) @ attention.turned(b),
        normal(2, 4, 3),
        normal(5, 4),
    ),
    "linear": (ops.linear, normal(2, 3, 4), normal(5, 4), normal(5)),
    "linear of a vector": (ops.linear, normal(4), normal(2, 5, 4)),
    "contraction": (contraction, normal(4, 3), normal(5, 4)),
    "library attention": (lambda *qkv: ops.sdpfa_fwd(*qkv, is_causal=True)[:2], *QKV),
    "attention with a bias": (
        lambda q, k, v, bias: ops.sdpfa_fwd(q, k, v, bias)[0],
        *QKV,
        normal(5, 6),
    ),
    "softmax": (lambda x: (attention.softmax(x), attention.softmax(x, guarded=True)), normal(3, 5)),
    "log of a softmax": (log_softmax, normal(3, 5)),
    "shift that does not cancel": (shift_that_does_not_cancel, normal(4, 4)),
    "softmax with dropout": (softmax_with_dropout, normal(3, 5), normal(5, 2), normal(3, 5) > 0),
    "division after the product": (division_after_the_product, normal(3, 5), normal(5, 2)),
    "dropout": (lambda x: ops.where(ops.rand_like(x) < 0.5, x * x, 0.0), normal(20)),
    "reparameterized noise": (
        lambda m, s: ops.normal(m, s, [9], dtype=m.dtype),
        normal(),
        normal(),
    ),
}
