"""The library differentiates the attention that it computes, except with a bias."""

from math import inf

from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.dialects.fuser import AttentionGradOp, AttentionOp
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.autodiff.rules.products import multiply
from fuser_mlir.rewrites.autodiff.step import Step
from fuser_mlir.rewrites.autodiff.terms import Term

_DROPOUT, _BIAS = map(AttentionOp.OPERANDS.index, ("dropout_p", "bias"))


def attention(step: Step[AttentionOp], position: int) -> Term:
    name, operands = AttentionOp.OPERANDS[position], [x.value for x in step.operands]
    if name not in (*AttentionGradOp.PARTS, "bias"):
        raise step.refusal(f"with respect to its {name}")
    parts = [_part(step, part) for part in AttentionOp.PARTS]
    if step.op.part.data == "output" and len(operands) <= _BIAS:
        given = [step.expanded.cast(step.y.dtype), *parts]
        return step.builder.add(
            AttentionGradOp.make([*operands, *(x.value for x in given)], part=name)
        )
    if constant_of(operands[_DROPOUT]) != 0:
        raise step.refusal("with dropout, if it has a mask or a bias or its logsumexp is used")
    return _by_formula(step, name, *parts[:2])


def _part(step: Step[AttentionOp], part: str) -> Term:
    """Without dropout, the seed and the offset are zeros."""
    if part == step.op.part.data:
        return step.y
    found = step.builder.add(AttentionOp.make([x.value for x in step.operands], part=part))
    is_unused = found.dtype is DType.I64 and constant_of(step.operands[_DROPOUT].value) == 0
    return step.builder.full(found.shape, 0, DType.I64) if is_unused else found


def _by_formula(step: Step[AttentionOp], name: str, output: Term, logsumexp: Term) -> Term:
    (query, key, value, _, is_causal, scale), bias = step.operands[:_BIAS], step.operands[_BIAS:]
    builder, rank, wide, g = step.builder, query.rank, logsumexp.dtype, step.expanded
    default = builder.size(query.shape[-1], wide).apply("rsqrt")
    scale = scale.cast(wide).where(scale.equals(scale), default)
    scores = multiply(query, key.transposed).widened() * scale
    scores = scores + bias[0].widened() if bias else scores
    rows, keys = (builder.positions(scores.shape[dim], dim, rank) for dim in (rank - 2, rank - 1))
    logsumexp = logsumexp.broadcast([rank - 1])
    is_hidden = (is_causal & (keys > rows)) | logsumexp.equals(-inf)
    weights = builder.apply("where", is_hidden, 0, (scores - logsumexp).apply("exp"))
    if step.op.part.data == "logsumexp":
        if name == "value":
            return builder.full(value.shape, 0, wide)
        slopes = weights * g.widened().broadcast([rank - 1])
    elif name == "value":
        return multiply(weights.cast(value.dtype).transposed, g.cast(value.dtype))
    else:
        delta = (g.widened() * output.widened()).sum([rank - 1])
        slopes = weights * (multiply(g.cast(value.dtype), value.transposed).widened() - delta)
    if name == "bias":
        return slopes.sum_to(bias[0], slopes.shape)
    slopes = (slopes * scale).cast(query.dtype)
    return multiply(slopes, key) if name == "query" else multiply(slopes.transposed, query)
