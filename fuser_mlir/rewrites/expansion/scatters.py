"""A scatter that combines becomes a copy of its target, and atomic updates of that copy.

Atomic updates of one place wait for each other. So a small target that takes very many, as a
histogram does, is replicated, and the replicas are combined afterwards.
"""

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    ScatterIntoOp,
    ScatterOp,
    SegmentSetOp,
    domain_of,
    set_domain,
)
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.domain.axes.replay import replay_domains
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.merges import MERGES
from fuser_mlir.domain.tables.op_table import identity
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, shape_of

_REPLICAS = 256
_MAX_REPLICATED = 4096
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
    if _is_contended(op, t):
        return _through_replicas(op, t, op.combiner.data, values)
    target = t.add(SegmentSetOp.of([old], [op.result.type]))
    if op.domain is not None:
        set_domain(target, replay_domains(domain_of(op.result), domain_of(target)))
    return [_scatter_into(op, t, [target, index, values])]


def _scatter_into(op: ScatterOp, t: Tensors, operands: State) -> SSAValue:
    assert op.combiner
    options = {"combiner": op.combiner.data, "axis": op.axis.data, "site": op.site and op.site.data}
    return t.add(ScatterIntoOp.make(operands, None, (), 1, **options))


def _is_contended(op: ScatterOp, t: Tensors) -> bool:
    places, updates = op.type.shape[op.axis.data], op.loop_shape[op.axis.data]
    return t.sizes.holds(at_most(product(op.type.shape), _MAX_REPLICATED)) and t.sizes.holds(
        at_most(4 * _REPLICAS * places, updates)
    )


def _through_replicas(op: ScatterOp, t: Tensors, combiner: str, values: SSAValue) -> State:
    (old, index, _), axis, dtype = op.operands, op.axis.data, op.type.dtype
    shape, rank = list(op.type.shape), len(op.type.shape)
    places, shape[axis] = shape[axis], _REPLICAS * shape[axis]
    checked = t.gather(t.positions(places, axis, rank, DType.I32), index, axis, site=index_site(op))
    run = t("div", t.positions(op.loop_shape[axis], axis, rank, DType.I64), _RUN)
    replica = t.cast(t("bitwise_and", run, _REPLICAS - 1), DType.I32)
    index = t("add", t("mul", replica, t.size(places, DType.I32)), checked)
    target = t.boundary(t.full(shape, identity(combiner, [dtype])[0], dtype))
    replicas = t.split(_scatter_into(op, t, [target, index, values]), axis, _REPLICAS, places)
    return list(MERGES[combiner](t, [old], t.reduce(combiner, [replicas], axis)))
