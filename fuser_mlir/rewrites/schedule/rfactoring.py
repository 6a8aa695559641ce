"""This primitive splits a reduction in two."""

from collections.abc import Collection

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import function_of
from fuser_mlir.dialects.fuser import (
    ContractOp,
    LibraryProductOp,
    ReduceOp,
    TensorOp,
    TensorType,
    domain_of,
    set_domain,
)
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.rfactor import rfactor as rfactor_domain
from fuser_mlir.errors import ScheduleError
from fuser_mlir.rewrites.retyping import retype


def rfactor(tensor: SSAValue, axes: Collection[int]) -> TensorOp:
    """Makes a new producer that reduces the loop `axes`.

    Its one user, a reduction, merges the partial results. That op's results replace the tensor and
    its siblings.
    """
    op = tensor.owner
    with blame(tensor):
        if isinstance(op, LibraryProductOp):
            raise ScheduleError("rfactor works on a product's sums, which cache_before gives")
        if not isinstance(op, ReduceOp | ContractOp):
            raise ScheduleError("only the result of a reduction can be rfactored")
        partial_domain, rest = rfactor_domain(domain_of(tensor), axes)
    partial = type(op).create(
        operands=op.operands,
        result_types=[TensorType.of(partial_domain.logical, dtype) for dtype in op.dtypes],
        properties=dict(op.properties),
        location=op.location,
    )
    Rewriter.insert_op(partial, InsertPoint.before(op))
    set_domain(partial.result, partial_domain)
    for new, old in zip(partial.results, op.results, strict=True):
        new.name_hint = old.name_hint and f"{old.name_hint}_partial"
    if isinstance(op, ContractOp):
        total = ReduceOp.of(partial.results, op.result_types, combiner="add")
        total.location, tensor = op.location, total.result
        Rewriter.replace_op(op, total)
        rest = rest.by_element()
    else:
        op.operands = partial.results
    function_of(retype(tensor, rest)).update_function_type()
    return partial
