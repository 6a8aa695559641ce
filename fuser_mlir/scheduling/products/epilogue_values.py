"""Finds what an epilogue loads, what its stages share, and what it stores through shared memory."""

from collections.abc import Iterator

from xdsl.ir import SSAValue

from fuser_mlir.analysis.axis_mapping.read_map import ReadMap
from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.analysis.stages import Stage
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    CastOp,
    CopyOp,
    ElementwiseOp,
    ReduceOp,
    TensorOp,
    ViewOp,
    type_of,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.scheduling.common.loads import Load, find_loads, is_whole, uncovered_axes
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.products.frame import ProductFrame
from fuser_mlir.scheduling.products.layouts import contiguous_axis
from fuser_mlir.scheduling.products.product_axes import Axes
from fuser_mlir.scheduling.products.runs import coarsened, paired
from fuser_mlir.target.device import BULK_COPY_GRANULE
from fuser_mlir.target.instructions import PAIR, QUAD


def staged_outputs(frame: ProductFrame, candidate: Candidate) -> list[Stage]:
    """Returns the outputs that go through shared memory. A quad's wider ones fill a sector."""
    return [
        stage
        for stage, axes in frame.epilogue.items()
        if not isinstance(stage.op, ReduceOp)
        and frame.grain(axes) <= PAIR
        and stage.op.type.dtype.itemsize <= 2
        and (rows := axes.rows)
        and (columns := axes.columns)
        and contiguous_axis(stage.op.result, [columns, rows], candidate) == columns
        and candidate.sizes.holds(
            equal(columns.extent * stage.op.type.dtype.itemsize % BULK_COPY_GRANULE, 0)
        )
    ]


def epilogue_loads(frame: ProductFrame, fusion: Subgraph) -> list[Load]:
    walks = {
        s.op: axes[:3]
        for s, axes in frame.epilogue.items()
        if s.op not in fusion.products and frame.grain(axes) == 1
    }
    loads = find_loads(fusion, walks)
    return [
        load for load in loads if load.tensor.owner not in fusion.products and any(load.walk[1:])
    ]


def stray_matrices(frame: ProductFrame, candidate: Candidate) -> list[SSAValue]:
    """Returns the inputs with an element for each sum that stages of a coarser grain read."""
    coarse = (stage for stage, axes in frame.epilogue.items() if frame.grain(axes) > 1)
    sources = dict.fromkeys(read.source for stage in coarse for read in stage.reads)
    inputs = (source for source in sources if source in candidate.fusion.inputs)
    return [source for source in inputs if _share(source, frame, candidate) >= 1]


def epilogue_instructions(frame: ProductFrame, candidate: Candidate) -> float:
    """Counts them for each sum. The four lanes of a run all repeat the math on its result."""
    ops = {op for stage in frame.epilogue for op, _ in stage.evaluations}
    if frame.run == 1:
        return sum(map(instructions, ops))
    shares = {op: _share(op.result, frame, candidate) for op in ops}
    return sum(instructions(op) * s * (QUAD if s < 1 / PAIR else 1) for op, s in shares.items())


def _share(tensor: SSAValue, frame: ProductFrame, candidate: Candidate) -> float:
    """Returns a tensor's elements for each sum."""
    sums = product(frame.extent(name) for name in ("batch", "rows", "columns"))
    return candidate.size(product(type_of(tensor).shape)) / max(candidate.size(sums), 1)


def shared_values(frame: ProductFrame, least: int) -> dict[TensorOp, Axes]:
    """Returns the last ops that all the epilogue's stages compute, from `least` instructions on."""
    users: dict[TensorOp, dict[Stage, Axes]] = {}
    stages = [s for s, axes in frame.epilogue.items() if frame.grain(axes) <= PAIR]
    for stage in stages if frame.period == 1 else ():
        for op, own in _evaluations(stage, frame.epilogue[stage]):
            if own.columns and frame.grain(frame.epilogue[stage]) == PAIR:
                own = own._replace(columns=paired(own.columns))
            is_fine = frame.run == 1 or (own.columns and not uncovered_axes(op.result, own))
            if is_fine and all(a is None or is_whole(a, a.extent) for a in own):
                users.setdefault(op, {})[stage] = own
    everywhere = {op: uses[stages[0]] for op, uses in users.items() if len(uses) == len(stages) > 1}
    if sum(map(instructions, everywhere)) < least:
        return {}

    def is_needed_further(op: TensorOp) -> bool:
        """Casts and views cost nothing, and are better left to each stage."""
        users = users_of(op.result)
        return any(
            user not in everywhere
            or (isinstance(user, CastOp | CopyOp | ViewOp) and is_needed_further(user))
            for user in users
        )

    return {
        op: axes
        for op, axes in everywhere.items()
        if isinstance(op, ElementwiseOp) and is_needed_further(op)
    }


def run_values(frame: ProductFrame, fusion: Subgraph) -> dict[TensorOp, Axes]:
    """Returns the last math on the results of the reductions over runs, such as a block's scale."""
    late, found = fusion.downstream_of(s.op for s in frame.run_reductions), dict[TensorOp, Axes]()
    for stage, axes in frame.epilogue.items() if late else ():
        assert axes.columns is not None
        runs = coarsened(axes.columns, frame.run // frame.grain(axes))
        for op, own in _evaluations(stage, axes._replace(columns=runs)):
            is_covered = not uncovered_axes(op.result, own)
            if op in late and is_covered and all(is_whole(a, a.extent) for a in own if a):
                found[op] = own

    def is_read_by_element(op: TensorOp) -> bool:
        users = [user for user, _ in fusion.uses(op.result)]
        return any(
            u not in found or (isinstance(u, ViewOp) and is_read_by_element(u)) for u in users
        )

    return {
        op: axes
        for op, axes in found.items()
        if isinstance(op, ElementwiseOp | CastOp) and is_read_by_element(op)
    }


def _evaluations(stage: Stage, axes: Axes) -> Iterator[tuple[TensorOp, Axes]]:
    """Yields the ops that a stage evaluates, with their counterparts of its axes."""
    for op, terms in stage.evaluations[1:]:
        carry = ReadMap(stage.domain.logical, terms).carry
        yield op, Axes(*(axis and canonical(carry(axis)) for axis in axes))


def is_matrix(load: Load) -> bool:
    return all(load.walk[1:])
