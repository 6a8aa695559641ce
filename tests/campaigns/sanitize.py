"""Launches kernels from every scheduler at small sizes, for compute-sanitizer to watch.

    compute-sanitizer --tool racecheck python -m tests.campaigns.sanitize [CASE ...]

It uses NumPy alone, so the only kernels are ours and each tensor is an allocation of its own.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import ml_dtypes
import numpy as np

from fuser_mlir import DataType, FusionDefinition, ops
from fuser_mlir.dialects.fuser import UpdateAtOp
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import ir_value
from fuser_mlir.scheduling.schedulers.warpgroup_product import WarpgroupProductScheduler
from tests.support.attention import attention, causal, gradients
from tests.support.plans import kernels
from tests.support.products import forced, narrow


def gate(x, bias):
    return [ops.mul(x, ops.sigmoid(ops.add(x, bias)))]


def transposed_add(a, b):
    return [ops.add(a, ops.permute(b, [1, 0]))]


def total(axis):
    return lambda x: [ops.sum(x, [axis])]


def softmax(x):
    e = ops.exp(ops.sub(x, ops.max(x, [1], True)))
    return [ops.div(e, ops.sum(e, [1], True))]


def standardize(axis):
    def formula(x):
        variance, mean = ops.var_mean(x, [axis], 0, True)
        return [ops.mul(ops.sub(x, mean), ops.rsqrt(variance))]

    return formula


def norm_backward(g, x):
    product = ops.mul(g, x)
    return [ops.sub(g, ops.mul(x, ops.sum(product, [1], True))), ops.sum(product, [0])]


def scatter_by_rank(x):
    return [ops.scatter(x, ops.argsort(x, 1), x, 1)]


def add_by_value(x):
    index = ops.cast(ops.abs(x) * 8, DataType.Int)
    return [ops.scatter_reduce(x, index, x, 1, "sum", atomic) for atomic in (False, True)]


def histogram(counts, x):
    return [ops.scatter_reduce(counts, ops.cast(ops.abs(x), DataType.Int), 1.0, 0, "sum")]


def quantize(x):
    scale = ops.max(ops.abs(x), [1], True) / 127
    types = DataType.Float8_e4m3fn, DataType.Float8_e5m2, DataType.Int8
    return [ops.segment_set(ops.cast(x / scale, data_type)) for data_type in types]


def separate_sums(*tensors):
    return [ops.sum(ops.segment_set(x * 2), [0]) for x in tensors]


def write_rows(cache, rows):
    """Writes at the rows -1, 3, 7 and so on, of which the first and the last lie outside."""
    places = ops.broadcast(ops.iota(rows.size(0), -1, 4), [False, True])
    target = current().function.args[0]
    operands = [ir_value(rows, DataType.BFloat16), target, ir_value(places)]
    current().add(UpdateAtOp.make(operands, axes=(0,)))
    return [ops.sum(cache, [0])]


def narrow_product(x, w):
    return ops.linear(*(ops.cast(operand, DataType.BFloat16) for operand in (x, w)), library=False)


def four_bit_product(x, w):
    (a, s), (b, t) = (ops.nv_block_quantize(each, None, True) for each in (x, w))
    a, b, s, t = map(ops.segment_set, (a, b, s, t))
    return [ops.scaled_mm(a, ops.permute(b, [1, 0]), s, t)[0]]


def quantized_product(x, w):
    return ops.nv_block_quantize(narrow_product(x, w), None, False, 32, DataType.Float8_e4m3fn)


def product_with_sums(x, w, residual):
    h = narrow_product(x, w) + residual
    return [h, ops.sum(h, [0])]


class Case(NamedTuple):
    formula: Callable
    shapes: list[tuple[int, ...]]
    in_place: bool = False
    tile: dict | None = None
    """This overrules the warpgroups' choice, which would take far larger sizes to be this one."""


def grouped_product(x, w):
    ends = ops.cast(ops.iota(3) * 77 + 46, DataType.Int32)
    return [-ops.grouped_mm(narrow(x), narrow(w), ends)]


def causal_attention(*operands):
    return [attention(*map(narrow, operands), causal, scale=0.1)]


def attention_gradient(*operands):
    return gradients(*map(narrow, operands[:4]), *operands[4:], causal, scale=0.1)


CASES = {
    "pointwise": Case(gate, [(33, 256), (256,)]),
    "pointwise_odd": Case(gate, [(31, 67), (67,)]),
    "transpose": Case(transposed_add, [(256, 192), (192, 256)]),
    "transpose_odd": Case(transposed_add, [(131, 77), (77, 131)]),
    "transpose_short": Case(transposed_add, [(3, 1000), (1000, 3)]),
    "max_pool": Case(lambda x: [ops.max_pool(x, [3, 3], 2, 1)], [(3, 21, 48)]),
    "depthwise_odd": Case(
        lambda x, w: [ops.depthwise_conv(x, w, 1, 2)], [(2, 3, 11, 13), (3, 1, 5, 5)]
    ),
    "upsample": Case(lambda x: [ops.interpolate(x, [18, 32], "cubic")], [(3, 9, 16)]),
    "row_sum_odd": Case(total(1), [(5, 1031)]),
    "long_row_sum": Case(total(0), [(300001,)]),
    "column_sum": Case(total(0), [(4100, 40)]),
    "layer_norm": Case(standardize(1), [(9, 4096)]),
    "softmax_odd": Case(softmax, [(9, 5027)]),
    "softmax_in_cluster": Case(softmax, [(2, 131072)]),
    "batch_norm": Case(standardize(0), [(300, 64)]),
    "norm_backward": Case(norm_backward, [(600, 768)] * 2),
    "norm_backward_odd": Case(norm_backward, [(301, 259)] * 2),
    "in_place": Case(gate, [(31, 67), (67,)], in_place=True),
    "running_mean": Case(lambda old, x: [old / 2 + ops.sum(x, [1])], [(9,), (9, 4096)], True),
    "scan": Case(lambda x: [ops.cumsum(x, 1)], [(3, 5001)]),
    "long_scan": Case(lambda x: [ops.cummax(x, 0)], [(270001,)]),
    "column_scan": Case(lambda x: [ops.logcumsumexp(ops.flip(x, [0]), 0)], [(301, 40)]),
    "recurrence": Case(lambda a, b: [ops.linear_recurrence(ops.tanh(a), b, 1)], [(9, 777)] * 2),
    "argmax": Case(lambda x: [ops.argmax(x, 1)], [(5, 1031)]),
    "top_k": Case(lambda x: ops.topk(x, 5), [(2, 9001)]),
    "long_sort": Case(lambda x: [ops.sort(x)[0]], [(17001,)]),
    "scatter_add": Case(add_by_value, [(3, 301)]),
    "histogram": Case(histogram, [(9,), (20001,)]),
    "bytes": Case(quantize, [(33, 128)]),
    "bytes_odd": Case(quantize, [(7, 1031)]),
    "batched_launch": Case(separate_sums, [(301,)] * 5),
    "partial_write": Case(write_rows, [(10, 264), (4, 264)]),
    "product": Case(product_with_sums, [(200, 136), (264, 136), (200, 264)]),
    "product_in_turns": Case(
        lambda x, w, gate: [narrow_product(x, w) * gate],
        [(300, 200), (136, 200), (300, 136)],
        tile={"rows": 64, "columns": 64, "warps": 4, "blocks": 2, "ping_pong": True}
        | {"stages": 3, "matrix_stages": 1},
    ),
    "product_split": Case(lambda x, w: [-narrow_product(x, w)], [(72, 8200), (72, 8200)]),
    "product_skinny": Case(lambda x, w: [-narrow_product(x, w * 2.0)], [(5, 1032), (300, 1032)]),
    "product_odd": Case(lambda x, w: [-narrow_product(ops.abs(x), w)], [(70, 37), (45, 37)]),
    "product_prefetched": Case(
        lambda x, w: [-narrow_product(ops.abs(x), w)], [(200, 200), (136, 200)]
    ),
    "product_4_bits": Case(four_bit_product, [(70, 80), (45, 80)]),
    "product_quantized": Case(quantized_product, [(200, 136), (256, 136)]),
    "product_grouped": Case(grouped_product, [(200, 72), (3, 72, 40)]),
    "attention": Case(causal_attention, [(3, 200, 72)] * 3),
    "attention_gradient": Case(attention_gradient, [(3, 200, 40)] * 4 + [(3, 200, 1)] * 2),
    "sort_and_scatter": Case(scatter_by_rank, [(3, 301)]),
}


def launch(case):
    """Runs a case in bfloat16, checks its results, and returns its kernels."""
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in case.shapes]
    with FusionDefinition() as fd:
        tensors = [fd.from_pytorch(array, static_sizes=True) for array in inputs]
        for result in case.formula(*(ops.cast(tensor, DataType.Float) for tensor in tensors)):
            fd.add_output(
                ops.cast(result, DataType.BFloat16), tensors[0] if case.in_place else None
            )
    with forced(WarpgroupProductScheduler, **case.tile) if case.tile else nullcontext():
        fd.validate(inputs)
        return kernels(fd, inputs)


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        launched = (f"{k.scheduler} (cluster {k.cluster})" for k in launch(CASES[name]))
        print(f"{name}: {', '.join(launched)}", flush=True)
