"""Finds how the operands and the results of a product lie in memory."""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.analysis.input_layouts import input_alignment, input_strides
from fuser_mlir.analysis.subgraph import function_of
from fuser_mlir.analysis.views import StridedView, seen_through
from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import ScalarType, SlicesOp, ViewOp, domain_of, type_of
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes import layout
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain, Merge, Split
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ONE, Expr, expr
from fuser_mlir.scheduling.common.loads import uncovered_axes
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.target.device import BULK_COPY_GRANULE


def views_of(
    tensor: SSAValue, candidate: Candidate, alignment: int = 1
) -> list[StridedView] | None:
    """Locates an input, a view of one, or an output in memory, once for each call of the segment.

    Returns `None` for any other tensor, and for one whose memory lacks the alignment, in bytes.
    """
    ops: list[ViewOp | SlicesOp] = []
    while isinstance(op := candidate.fusion.definition(tensor), ViewOp | SlicesOp) and (
        ops or tensor not in candidate.fusion.outputs
    ):
        ops.insert(0, op)
        tensor = op.operands[0]
    is_stored = not candidate.fusion.definition(tensor) or (
        not ops and tensor in candidate.fusion.outputs
    )
    if not is_stored or isinstance(tensor.type, ScalarType):
        return None
    found: list[StridedView] = []
    for actual in _actual_values(tensor):
        if not isinstance(actual, BlockArgument):
            strides = layout.strides(domain_of(tensor))
        elif alignment > 1 and input_alignment(actual, candidate.sizes) % alignment:
            return None
        else:
            strides = input_strides(actual, candidate.sizes)
        if (view := seen_through(StridedView(strides), ops, candidate.sizes)) is None:
            return None
        found.append(view)
    return found


def is_one_run(tensor: SSAValue, axis: IterDomain | None, candidate: Candidate) -> bool:
    """Returns whether one stride walks a term. That is moot for a tensor that is computed."""
    if axis is None or isinstance(axis, Base):
        return True
    views = views_of(tensor, candidate) or ()
    return all(_stride(tensor, view, axis, candidate) is not None for view in views)


def contiguous_axis(
    tensor: SSAValue, axes: Sequence[IterDomain], candidate: Candidate
) -> IterDomain | None:
    """Returns the one of up to two axes that has stride 1, if tile copies can move the tensor."""
    views, sizes = views_of(tensor, candidate, BULK_COPY_GRANULE), candidate.sizes
    granule = BULK_COPY_GRANULE // type_of(tensor).dtype.itemsize
    unwalked = [a for a in uncovered_axes(tensor, axes) if not a.is_reduction and a.extent != 1]

    def is_aligned(step: Expr) -> bool:
        return sizes.is_multiple(step, granule)

    def fits(view: StridedView, inner: IterDomain, outer: IterDomain | None = None) -> bool:
        step = _stride(tensor, view, inner, candidate)
        pitch = _stride(tensor, view, outer, candidate) if outer else expr(granule)
        if step is None or pitch is None or not sizes.are_equal(step, ONE):
            return False
        others = (_stride(tensor, view, axis, candidate) for axis in unwalked)
        return sizes.holds(at_most(1, pitch), if_unknown=False) and all(
            s is not None and is_aligned(s) and sizes.holds(at_most(0, s), if_unknown=False)
            for s in (pitch, view.offset, *others)
        )

    for order in (axes, axes[::-1]) if views else ():
        if all(fits(view, *order) for view in views or ()):
            return order[0]
    return None


def tiles_slices(candidate: Candidate, *cuts: tuple[int, int]) -> bool:
    """Takes extents with their tiles. A tile copy can end at a tensor's edge, but not a slice's."""
    lengths = {op.length.data for op in candidate.fusion.ops if isinstance(op, SlicesOp)}
    return not any(extent in lengths and extent % tile for extent, tile in cuts)


def _stride(
    tensor: SSAValue, view: StridedView, axis: IterDomain, candidate: Candidate
) -> Expr | None:
    if isinstance(axis, Base):
        return view.strides[type_of(tensor).visible.index(axis)]
    steps = [_stride(tensor, view, source, candidate) for source in axis.inputs]
    match axis, steps:
        case Split(), [Expr() as step]:
            return step if axis.is_inner else step * axis.inner_extent
        case Merge(), [Expr() as outer, Expr() as inner]:
            return inner if candidate.sizes.are_equal(outer, inner * axis.inner.extent) else None
    return None


def _actual_values(tensor: SSAValue) -> Iterator[SSAValue]:
    """Yields what the host passes for an argument of a segment, or else the tensor itself."""
    function = function_of(tensor)
    module = function.parent_op()
    if not isinstance(tensor, BlockArgument) or function.sym_visibility is None:
        yield tensor
        return
    assert isinstance(module, ModuleOp)
    for call in main_function(module).body.block.ops:
        if isinstance(call, host.CallOp) and call.callee.root_reference == function.sym_name:
            yield call.arguments[tensor.index]
