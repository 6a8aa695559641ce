"""Implements the checked mode, in which a second fusion first finds each index tensor's range.

That one clamps its own indices and overwrites nothing, so an error leaves the device usable and the
inputs untouched.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    ELEMENTWISE_OPS,
    CastOp,
    GatherOp,
    ReduceOp,
    ScatterIntoOp,
    ScatterOp,
    SizeOp,
    TensorOp,
    type_of,
)
from fuser_mlir.dialects.locations import index_site, location_of
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError, IndexSite
from fuser_mlir.rewrites.patterns import erase_dead_ops
from fuser_mlir.runtime.arrays.jax_arrays import wide_outputs_allowed
from fuser_mlir.runtime.arrays.kinds import to_numpy
from fuser_mlir.runtime.execution.sharded import executor_for

_Indexing = GatherOp | ScatterOp | ScatterIntoOp


class _Lookup(NamedTuple):
    site: IndexSite
    size: Expr
    wraps: bool


class IndexRangeCheck:
    def __init__(self, module: ModuleOp) -> None:
        module = module.clone()
        function = main_function(module)
        erase_dead_ops(function)
        ops = [op for op in Subgraph.of(function).ops if isinstance(op, _Indexing)]
        self._lookups = [
            _Lookup(index_site(op), _axis_size(op), "wrap" in op.properties) for op in ops
        ]
        returned = function.get_return_op()
        assert returned is not None
        returned.operands = [end for op in ops for end in _extremes(op.operands[1], returned)]
        for op, lookup in zip(ops, self._lookups, strict=True):
            _clamp_index(op, lookup)
        _keep_only_what_is_returned(returned)
        function.update_function_type()
        self._executor = executor_for(module, approximate=False)

    def run(self, inputs: Sequence[Any], device: object = None) -> None:
        """Raises for the first op that has an index out of range. It waits for the device."""
        if not self._lookups:
            return
        _, sizes = self._executor.bind(inputs, device)
        with wide_outputs_allowed():
            ends = [to_numpy(end) for end in self._executor.run(inputs, device)]
        for lookup, *pair in zip(self._lookups, ends[::2], ends[1::2], strict=True):
            if pair[0].ndim:  # the index is on a mesh that this device is not in
                continue
            lowest, highest = (int(end.item()) for end in pair)
            size = lookup.size.evaluate(sizes)
            if lowest < -size * lookup.wraps:
                raise lookup.site.out_of_range(lowest, size)
            if highest >= size:
                raise lookup.site.out_of_range(highest, size)


def _axis_size(op: _Indexing) -> Expr:
    return op.operand_type().shape[op.axis.data]


def _clamp_index(op: _Indexing, lookup: _Lookup) -> None:
    """Another op's index may be this op's result. What a bad index gives is never looked at."""
    first, last = (
        SizeOp.make((), DType.I64, value=end)
        for end in (-lookup.size * lookup.wraps, lookup.size - 1)
    )
    wide = CastOp.make([op.operands[1]], DType.I64)
    raised = ELEMENTWISE_OPS["maximum"].make([first.result, wide.result])
    clamped = ELEMENTWISE_OPS["minimum"].make([last.result, raised.result])
    Rewriter.insert_op([first, last, wide, raised, clamped], InsertPoint.before(op))
    op.operands[1] = clamped.result


def _extremes(index: SSAValue, before: Operation) -> list[SSAValue]:
    """Returns the lowest and the highest element. Those of an empty tensor pass any check."""
    wide = CastOp.make([index], DType.I64)
    axes = [Base(0, size, IterType.REDUCTION) for size in type_of(index).shape]
    ends = [ReduceOp.make([wide.result], None, axes, combiner=name) for name in ("min", "max")]
    Rewriter.insert_op([wide, *ends], InsertPoint.before(before))
    return [end.result for end in ends]


def _keep_only_what_is_returned(returned: Operation) -> None:
    """Updates and schedules go too, though nothing marks them as dead."""
    assert returned.parent is not None
    for op in reversed(list(returned.parent.ops)[:-1]):
        if not any(result.first_use for result in op.results):
            Rewriter.erase_op(op)
        elif not isinstance(op, TensorOp):
            raise FuserError(
                "indices that are computed from random numbers can be checked only if the random "
                "op has rng_seed and rng_offset",
                location_of(op),
            )
