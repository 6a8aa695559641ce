"""Small fusions of one matrix that between them reach every scheduler."""

from fuser_mlir import DataType, FusionDefinition, ops


def define(build, dtype=DataType.Float, contiguity=True, rank=2):
    """The fusion of one input with run-time sizes, whose outputs `build` gives."""
    with FusionDefinition() as fd:
        outputs = build(fd.define_tensor([-1] * rank, contiguity, dtype))
        for output in outputs if isinstance(outputs, list | tuple) else [outputs]:
            fd.add_output(output)
    return fd


def softmax(x, axis=1):
    weights = ops.exp(ops.sub(x, ops.max(x, [axis], True)))
    return ops.cast(ops.div(weights, ops.sum(weights, [axis], True)), x.dtype())


def layer_norm(x):
    variance, mean = ops.var_mean(ops.add(x, 0.0), [1], 0, True)
    return ops.cast(ops.mul(ops.sub(x, mean), ops.rsqrt(ops.add(variance, 1e-5))), x.dtype())


def many_live_values(x):
    """Every one of the terms is needed both before and after the reduction."""
    terms = [ops.sigmoid(ops.mul(x, 0.1 * k)) for k in range(1, 7)]
    total = terms[0]
    for term in terms[1:]:
        total = ops.add(total, term)
    result = ops.sum(total, [1], True)
    for term in terms:
        result = ops.add(ops.mul(result, 0.5), term)
    return result


# These neither round nor depend on the order of evaluation, so results must match bit for bit.
# Each has its meaning in the methods that torch tensors have.
EXACT = {
    "pointwise": (lambda x: ops.abs(x), lambda x: x.abs()),
    "transpose": (lambda x: ops.stride_order(ops.abs(x), [0, 1]), lambda x: x.abs()),
    "row_max": (lambda x: ops.max(x, [1], True), lambda x: x.amax(1, True)),
    "column_max": (lambda x: ops.max(x, [0], True), lambda x: x.amax(0, True)),
    "max": (lambda x: ops.max(x, [0, 1], True), lambda x: x.amax((0, 1), True)),
    "row_peaks": (lambda x: ops.eq(x, ops.max(x, [1], True)), lambda x: x == x.amax(1, True)),
    "column_peaks": (lambda x: ops.eq(x, ops.max(x, [0], True)), lambda x: x == x.amax(0, True)),
}
