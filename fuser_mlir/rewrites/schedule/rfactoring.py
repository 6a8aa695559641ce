"""This primitive splits a reduction in two."""

from collections.abc import Collection

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import function_of
from fuser_mlir.dialects.fuser import ReduceOp, TensorType, domain_of, set_domain
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.rfactor import rfactor as rfactor_domain
from fuser_mlir.errors import ScheduleError
from fuser_mlir.rewrites.retyping import retype


def rfactor(tensor: SSAValue, axes: Collection[int]) -> ReduceOp:
    """Makes a new producer that reduces the loop `axes`.

    The tensor's op stays and merges the partial results. Its results get new types, and so are new
    values: read them from the op again.
    """
    op = tensor.owner
    with blame(tensor):
        if not isinstance(op, ReduceOp):
            raise ScheduleError("only the result of a reduction can be rfactored")
        partial_domain, rest = rfactor_domain(domain_of(tensor), axes)
    partial = ReduceOp.create(
        operands=op.operands,
        result_types=[TensorType.of(partial_domain.logical, dtype) for dtype in op.dtypes],
        properties=dict(op.properties),
        location=op.location,
    )
    Rewriter.insert_op(partial, InsertPoint.before(op))
    set_domain(partial.result, partial_domain)
    for new, old in zip(partial.results, op.results, strict=True):
        new.name_hint = old.name_hint and f"{old.name_hint}_partial"
    op.operands = partial.results
    function_of(retype(tensor, rest)).update_function_type()
    return partial
