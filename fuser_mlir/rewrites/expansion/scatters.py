"""A scatter that combines becomes a copy of its target, and atomic updates of that copy.

Atomic updates of one place wait for each other. So if a small target takes very many, as a
histogram does, each block first combines its own in shared memory. That has atomic updates only for
`i32`. Other types go to replicas of the target, which are combined afterwards, unless they add one
number throughout, and can be counted instead.

Floats round differently in each order. Unless the op allows that, the updates are first sorted by
their place and combined by a scan, which leaves one for each place that changes anything.
"""

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    ArgsortOp,
    BroadcastOp,
    ExpandOp,
    FullOp,
    ScatterIntoOp,
    ScatterOp,
    SegmentSetOp,
    SliceOp,
    TensorType,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.fuser.tensor_op import sized_axes
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.domain.axes.replay import replay_domains
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.merges import MERGES
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.rewrites.expansion.sort_keys import SortKeys
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of

_REPLICAS = 256
_MAX_REPLICATED = 4096
_BINS = (256, _MAX_REPLICATED)
_RUN = 1024
"""This many neighbours in the index tensor, about a block's share, update one replica."""


def expand_scatter(op: ScatterOp, t: Tensors) -> State | None:
    if op.combiner is None:
        return None
    old, index, values = op.operands
    if 0 in op.loop_shape:
        return [old]
    for axis, size in enumerate(op.loop_shape if shape_of(values) else ()):
        values = t.slice(values, axis, 0, size)
    combiner, axis = op.combiner.data, op.axis.data
    if combiner == "add" and _can_be_counted(op, t):
        return [_counted(op, t)]
    if not op.type.dtype.is_float:
        return [_scattered(op, t, combiner, [old, index, values])]
    if combiner in ("add", "mul"):
        updates = [index, values] if op.atomic else _one_for_each_place(op, t, combiner, values)
        return [_scattered(op, t, combiner, [old, *updates])]
    # The hardware compares only integers. The largest key is a NaN's, whatever the sign.
    keys = SortKeys(t, op.type.dtype, descending=False, position_bits=0)
    sign = (lambda x: t("neg", x)) if combiner == "min" else (lambda x: x)
    old, values = (keys.encode(sign(x), axis)[0] for x in (old, values))
    return [sign(keys.values([_scattered(op, t, "max", [old, index, values])]))]


def _can_be_counted(op: ScatterOp, t: Tensors) -> bool:
    fits = at_most(op.loop_shape[op.axis.data], DType.I32.highest)
    return (
        op.type.dtype is not DType.I32
        and _only_value(op.operands[2]) is not None
        and _is_contended(op, t)
        and t.sizes.holds(fits, if_unknown=False)
    )


def _only_value(values: SSAValue) -> SSAValue | None:
    """Returns the value of rank 0 that a tensor is filled with, if it is known to be."""
    while shape_of(values):
        if not isinstance(op := values.owner, FullOp | BroadcastOp | ExpandOp | SliceOp):
            return None
        values = op.operands[0]
    return values


def _counted(op: ScatterOp, t: Tensors) -> SSAValue:
    (old, index, values), dtype = op.operands, op.type.dtype
    zeros, one = t.full(op.type.shape, 0, DType.I32), t.rewrite.constant(1, DType.I32)
    counts, value = _scattered(op, t, "add", [zeros, index, one]), _only_value(values)
    assert value is not None
    total = t("add", old, t("mul", t.cast(counts, dtype), t.cast(value, dtype)))
    return t("where", t("eq", counts, 0), old, total)


def _one_for_each_place(op: ScatterOp, t: Tensors, combiner: str, values: SSAValue) -> State:
    """Returns an index and values of which all but the last for each place are neutral."""
    index, axis, shape = op.operands[1], op.axis.data, op.loop_shape
    for dim, own in enumerate(type_of(index).visible):
        index = t.slice(index, dim, 0, 1) if own.is_broadcast and dim != axis else index
    order = t.add(ArgsortOp.make([index], None, sized_axes(shape_of(index)), axis=axis))
    places = t.gather(index, order, axis)
    values = t.gather(values, order, axis) if shape_of(values) else values
    values = values if shape_of(values) else t.broadcast(values, *range(len(shape)))
    count = t.positions(shape[axis], axis, len(shape), DType.I64)
    is_first, is_last = (
        t("bitwise_or", t("ne", places, t.pad(places, axis, shift, -shift, 0)), t("eq", count, end))
        for shift, end in ((1, 0), (-1, t.size(shape[axis] - 1, DType.I64)))
    )
    state = [t.expand(values, shape), t.cast(is_first, op.type.dtype)]
    totals, _ = t.scan(f"segmented_{combiner}", state, axis)
    return [
        t.expand(places, shape),
        t("where", is_last, totals, -0.0 if combiner == "add" else 1.0),
    ]


def _scattered(op: ScatterOp, t: Tensors, combiner: str, operands: State) -> SSAValue:
    (old, *updates), bins = operands, None
    if _is_contended(op, t):
        if dtype_of(old) is not DType.I32:
            return _through_replicas(op, t, combiner, operands)
        bins = t.sizes.round_up(product(op.type.shape), _BINS)
    target = t.add(SegmentSetOp.of([old], [TensorType.of(op.type.logical, dtype_of(old))]))
    result = _scatter_into(op, t, combiner, [target, *updates], bins)
    for tensor in (target, result) if op.domain else ():
        set_domain(tensor, replay_domains(domain_of(op.result), domain_of(tensor)))
    return result


def _scatter_into(
    op: ScatterOp, t: Tensors, combiner: str, operands: State, bins: int | None = None
) -> SSAValue:
    options = {"combiner": combiner, "axis": op.axis.data, "site": op.site and op.site.data}
    return t.add(ScatterIntoOp.make(operands, None, (), 1, bins=bins, **options))


def _is_contended(op: ScatterOp, t: Tensors) -> bool:
    places, updates = op.type.shape[op.axis.data], op.loop_shape[op.axis.data]
    is_small = at_most(product(op.type.shape), _MAX_REPLICATED)
    is_busy = at_most(4 * _REPLICAS * places, updates)
    return all(t.sizes.holds(condition, if_unknown=False) for condition in (is_small, is_busy))


def _through_replicas(op: ScatterOp, t: Tensors, combiner: str, operands: State) -> SSAValue:
    (old, index, new), axis, dtype = operands, op.axis.data, dtype_of(operands[0])
    shape, rank = list(op.type.shape), len(op.type.shape)
    places, shape[axis] = shape[axis], _REPLICAS * shape[axis]
    checked = t.gather(t.positions(places, axis, rank, DType.I32), index, axis, site=index_site(op))
    run = t("div", t.positions(op.loop_shape[axis], axis, rank, DType.I64), _RUN)
    replica = t.cast(t("bitwise_and", run, _REPLICAS - 1), DType.I32)
    index = t("add", t("mul", replica, t.size(places, DType.I32)), checked)
    adds_floats = combiner == "add" and dtype.is_float
    target = t.boundary(
        t.full(shape, -0.0 if adds_floats else identity(combiner, [dtype])[0], dtype)
    )
    replicas = t.split(
        _scatter_into(op, t, combiner, [target, index, new]), axis, _REPLICAS, places
    )
    (total,) = t.reduce(combiner, [replicas], axis)
    if adds_floats:  # a reduction starts from +0, but a sum of nothing but -0 must stay -0
        (signs,) = t.reduce("min", [t.cast(t("signbit", replicas), DType.I32)], axis)
        total = t("where", t("bitwise_and", t("eq", signs, 1), t("eq", total, 0.0)), -0.0, total)
    return MERGES[combiner](t, [old], [total])[0]
