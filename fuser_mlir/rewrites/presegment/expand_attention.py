"""Writes `fuser.attention` and its gradient as plain math, where that will run as a chain.

    s = q @ k.T * scale + bias                 p = exp(s - lse)
    out = softmax(s) @ v                       ds = p * (dout @ v.T - sum(dout * out)) * scale
    lse = logsumexp(s)                         dq, dk, dv = ds @ k, ds.T @ q, p.T @ dout

A dropout's state means another mask here than in the library. So a call with dropout is expanded
only together with the gradients that take its state, and not if that state leaves the fusion.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import floor, inf, isnan

from xdsl.ir import BlockArgument, Operation, SSAValue

from fuser_mlir.analysis.input_layouts import input_alignment, input_strides
from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.analysis.views import StridedView, seen_through
from fuser_mlir.dialects.fuser import (
    AttentionGradOp,
    AttentionOp,
    AttentionPartOp,
    CastOp,
    CopyOp,
    DrawOp,
    RandomBitsOp,
    ScalarType,
    SlicesOp,
    TensorOp,
    ViewOp,
    domain_of,
)
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.domain.axes import layout
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import ONE, expr, product
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.patterns import replace_results
from fuser_mlir.rewrites.presegment.chain_products import MAX_WIDTH, MIN_KEYS, runs_chains
from fuser_mlir.rewrites.presegment.share_operands import wide_product
from fuser_mlir.rewrites.sized_rules import SizedRulesPass
from fuser_mlir.target.device import BULK_COPY_GRANULE

Named = dict[str, SSAValue]
"""These are the operands or the results of a call, by the names that the op gives them."""
_STATE = ("seed", "offset")
_GRANULE = BULK_COPY_GRANULE // 2
"""A row must start at a multiple of this many 16-bit elements."""


def expand_attention(op: TensorOp, t: Tensors) -> SSAValue | None:
    """Replaces all the parts of a call at once."""
    if not isinstance(op, AttentionPartOp):
        return None
    users = dict.fromkeys(use.operation for use in op.operands[0].uses)
    parts = [u for u in users if isinstance(u, AttentionPartOp) and u.call == op.call]
    is_forward = isinstance(op, AttentionOp)
    if is_forward and not any(p.part.data == "output" and p.result.first_use for p in parts):
        return None
    given = _operands(op)
    if is_forward:
        if not _suits_a_chain(given, t) or not _can_choose_the_mask(given, parts, t):
            return None
        results = _forward(given, t)
    elif _draw_behind(given["offset"]) or (_share_dropped(given) == 0 and _suits_a_chain(given, t)):
        results = _backward(given, t)
    else:
        return None
    for part in parts:
        if part is not op:
            replace_results(part, [t.like(results[part.part.data], part.result)], t.rewrite)
    return t.like(results[op.part.data], op.result)


def _operands(op: AttentionPartOp) -> Named:
    return dict(zip(op.OPERANDS, op.operands, strict=False))


def _share_dropped(given: Named) -> float | None:
    """Returns `None` for a share that is given at run time, or that the library must refuse."""
    share = constant_of(given["dropout_p"])
    return share.real if share is not None and 0 <= share.real < 1 else None


def _can_choose_the_mask(given: Named, parts: list[AttentionPartOp], t: Tensors) -> bool:
    """Returns whether nothing is dropped, or gradients that suit a chain alone take the state.

    An unused state is not enough: a checkpoint repeats such a call for its gradient, in a fusion
    that returns the state, and must get the same mask there.
    """
    if _share_dropped(given) == 0:
        return True
    state = {part.part.data: part.result for part in parts if part.part.data in _STATE}
    users = [user for value in state.values() for user in _users_past_casts(value)]
    return bool(users) and all(
        isinstance(user, AttentionGradOp)
        and all(_before_casts(_operands(user)[name]) is state.get(name) for name in _STATE)
        and _suits_a_chain(_operands(user), t)
        for user in users
    )


def _users_past_casts(x: SSAValue) -> Iterator[Operation]:
    for user in (use.operation for use in x.uses):
        yield from _users_past_casts(user.result) if isinstance(user, CastOp) else [user]


def _before_casts(x: SSAValue) -> SSAValue:
    while isinstance(x.owner, CastOp | CopyOp):
        x = x.owner.operands[0]
    return x


def _draw_behind(offset: SSAValue) -> DrawOp | None:
    """Finds the draw of a forward pass that has been expanded."""
    return owner if isinstance(owner := _before_casts(offset).owner, DrawOp) else None


def _suits_a_chain(given: Named, t: Tensors) -> bool:
    query, key, value = given["query"], given["key"], given["value"]
    if (
        not runs_chains(t.device)
        or not dtype_of(query).is_half_width_float
        or _share_dropped(given) is None
        or constant_of(given["is_causal"]) is None
    ):
        return False
    (*batch, rows, width), (keys, columns) = shape_of(query), shape_of(value)[-2:]
    min_rows = 1 if "bias" in given else MIN_KEYS  # the library divides the keys only without one
    conditions = [at_most(1, product(batch)), at_most(min_rows, rows), at_most(MIN_KEYS, keys)]
    for size in width, columns:
        conditions += at_most(1, size), at_most(size, MAX_WIDTH), equal(size % _GRANULE, 0)
    if limit := t.device.max_multiplications:
        conditions.append(at_most(product([*batch, rows, keys, width]), limit))
    return all(t.sizes.holds(condition, if_unknown=False) for condition in conditions) and all(
        _suits_tiles(x, t.sizes) for x in (query, key, value, given.get("grad_output", query))
    )


def _suits_tiles(x: SSAValue, sizes: Sizes) -> bool:
    """Returns whether a tensor's rows are contiguous and aligned, or will be stored so."""
    x, views = _viewed(x)
    is_input = isinstance(x, BlockArgument)
    strides = input_strides(x, sizes) if is_input else layout.strides(domain_of(x))
    if (view := seen_through(StridedView(strides), views, sizes)) is None:
        return True
    *outer, pitch, step = view.strides
    conditions = (
        equal(step, ONE),
        at_most(1, pitch),
        *(at_most(0, stride) for stride in outer),
        *(equal(stride % _GRANULE, 0) for stride in (*outer, pitch, view.offset)),
    )
    is_aligned = not is_input or input_alignment(x, sizes) % BULK_COPY_GRANULE == 0
    return is_aligned and all(sizes.holds(condition, if_unknown=False) for condition in conditions)


def _viewed(x: SSAValue) -> tuple[SSAValue, list[ViewOp | SlicesOp]]:
    """Returns the tensor that another one is a view of, and the ops that lead from there to it."""
    views: list[ViewOp | SlicesOp] = []
    while isinstance(x.owner, ViewOp | SlicesOp):
        views.insert(0, x.owner)
        x = x.owner.operands[0]
    return x, views


def _forward(given: Named, t: Tensors) -> Named:
    """A row that is hidden whole gives zeros, and a log-sum-exp of -inf."""
    scores, dtype = _scores(given, t), dtype_of(given["value"])
    keys = len(shape_of(scores)) - 1
    (peak,) = t.reduce("max", [scores], keys)
    may_be_hidden = "bias" in given
    shift = _guarded(peak, -inf, 0.0, t) if may_be_hidden else peak
    weights = t("exp", t("sub", scores, t.broadcast(shift, keys)))
    (total,) = t.reduce("add", [weights], keys)
    total = _guarded(total, 0.0, 1.0, t) if may_be_hidden else total
    draw = None
    if _share_dropped(given):
        t.rewrite.rewriter.insert(draw := DrawOp.of((), [ScalarType.of(DType.I64)] * 2))
    sums = wide_product(t.cast(_dropout(given, draw, scores, t)(weights), dtype), given["value"], t)
    return {
        "output": t.cast(t("mul", sums, t.broadcast(t("reciprocal", total), keys)), dtype),
        "logsumexp": t("add", peak, t("log", total)),
        "seed": t.full([expr(2)], 0, DType.I64),
        "offset": draw.offset if draw else t.full([], 0, DType.I64),
    }


def _backward(given: Named, t: Tensors) -> Named:
    scores, grad = _scores(given, t), given["grad_output"]
    keys, dtype = len(shape_of(scores)) - 1, dtype_of(grad)
    shift = _guarded(given["logsumexp"], -inf, 0.0, t)
    weights = t("exp", t("sub", scores, t.broadcast(shift, keys)))
    (mean,) = t.reduce(
        "add", [t("mul", *(t.cast(x, DType.F32) for x in (grad, given["output"])))], keys
    )
    dropout = _dropout(given, _draw_behind(given["offset"]), scores, t)
    grad_weights = dropout(wide_product(grad, _transposed(given["value"], t), t))
    slopes = t("mul", weights, t("sub", grad_weights, t.broadcast(mean, keys)))
    slopes = t.cast(t("mul", slopes, _scale(given, t)), dtype)
    factors = {
        "query": (slopes, given["key"]),
        "key": (_transposed(slopes, t), given["query"]),
        "value": (_transposed(t.cast(dropout(weights), dtype), t), grad),
    }
    return {name: t.cast(wide_product(*pair, t), dtype) for name, pair in factors.items()}


def _dropout(
    given: Named, draw: DrawOp | None, scores: SSAValue, t: Tensors
) -> Callable[[SSAValue], SSAValue]:
    if draw is None or not (share := _share_dropped(given)):
        return lambda x: x
    axes = sized_axes(shape_of(scores))
    bits = t.add(RandomBitsOp.make(draw.results, None, axes, word=0, words=1))
    is_kept = t("ge", bits, floor(share * 2**32) - 2**31)
    return lambda x: t("where", is_kept, t("mul", x, 1 / (1 - share)), 0.0)


def _scores(given: Named, t: Tensors) -> SSAValue:
    scores = t(
        "mul", wide_product(given["query"], _transposed(given["key"], t), t), _scale(given, t)
    )
    if "bias" in given:
        scores = t("add", scores, t.cast(given["bias"], DType.F32))
    if constant_of(given["is_causal"]):
        rank = len(shape := shape_of(scores))
        row, key = (
            t.positions(shape[axis], axis, rank, DType.I64) for axis in (rank - 2, rank - 1)
        )
        scores = t("where", t("le", key, row), scores, -inf)
    return scores


def _scale(given: Named, t: Tensors) -> SSAValue | float:
    """NaN stands for the default."""
    default, number = t.sizes.fix(shape_of(given["query"])[-1]) ** -0.5, constant_of(given["scale"])
    if number is not None:
        return default if isnan(number.real) else number.real
    scale = t.cast(given["scale"], DType.F32)
    return t("where", t("ne", scale, scale), default, scale)


def _guarded(x: SSAValue, hidden: float, instead: float, t: Tensors) -> SSAValue:
    return t("where", t("eq", x, hidden), instead, x)


def _transposed(x: SSAValue, t: Tensors) -> SSAValue:
    rank = len(shape_of(x))
    return t.move_axis(x, rank - 1, rank - 2)


@dataclass(frozen=True)
class ExpandAttentionPass(SizedRulesPass):
    """Write attention and its gradient as plain math, where a chain of products can run it."""

    name = "expand-attention"
    ROOT, RULES = AttentionPartOp, (expand_attention,)
