"""Views a fusion as tiles of rows that each walk along the keys of a chain of products.

In the `Axes` of a tensor of scores the keys are the columns. In those of a second product they are
the terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fuser_mlir.analysis.chains import Chain, marked_chains
from fuser_mlir.analysis.online import dependents
from fuser_mlir.analysis.stages import Read, Stage
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    GatherOp,
    ProductOp,
    ReduceOp,
    SegmentSetOp,
    TensorOp,
    describe,
)
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import Base, merge_all, substitution
from fuser_mlir.domain.axes.root import invert
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import ONE, Expr
from fuser_mlir.scheduling.common.loads import is_whole, uncovered_axes
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal
from fuser_mlir.scheduling.products.layouts import is_one_run
from fuser_mlir.scheduling.products.product_axes import Axes, Product, on_operand

_FEW_ROWS = 64
"""With fewer rows, a tile also takes those of the neighbours that have the same keys."""


@dataclass
class ChainFrame:
    firsts: list[Product] = field(default_factory=list)
    seconds: list[Product] = field(default_factory=list)
    statistics: dict[Stage, Axes] = field(default_factory=dict)
    """These are the reductions along the keys."""
    epilogue: dict[Stage, Axes] = field(default_factory=dict)

    @property
    def on_scores(self) -> dict[TensorOp, Axes]:
        """Maps each op that accumulates along the keys to its batch, its rows and those keys."""
        seconds = {second.op: _on_scores(second.axes) for second in self.seconds}
        return {stage.op: axes for stage, axes in self.statistics.items()} | seconds

    def extent(self, name: str) -> Expr:
        """This counts the `batch`, the `rows`, or the keys as `columns`."""
        axis = getattr(self.firsts[0].axes, name)
        return ONE if axis is None else axis.extent


def chain_frame(candidate: Candidate) -> ChainFrame | Refusal:
    """Ask for this through `candidate.analysis`."""
    fusion = candidate.fusion
    chains = marked_chains(fusion.ops) if len(fusion.products) > 1 else []
    if len(chains) != 1 or {*chains[0].firsts, *chains[0].seconds} != set(fusion.products):
        return Refusal("it is not one chain of products")
    if fusion.updates or any(_is_foreign(op, candidate) for op in fusion.ops):
        return Refusal("it has a scan, a sort, a scatter or an update, or is to be divided")
    frame, stages = ChainFrame(), {stage.op: stage for stage in candidate.stages}
    if not all(candidate.sizes.knows(a.size) for op in fusion.products for a in op.type.logical):
        return Refusal("there is no example of its sizes")
    second, computed = next(iter(chains[0].seconds.items()))
    if (axes := _orient(stages[second], computed, chains[0], candidate)) is None:
        return Refusal(f"{describe(second.result)} has no rows or no columns of its own")
    placed = _Placement(chains[0], frame)
    if problem := placed.place_all(stages[second], axes, candidate.stages):
        return Refusal(problem)
    in_loop = list(frame.on_scores)
    for stage in frame.statistics:
        if stage.op in chains[0].ops and isinstance(problem := dependents(stage.op, in_loop), str):
            return Refusal(problem)
    return frame


def _is_foreign(op: object, candidate: Candidate) -> bool:
    if isinstance(op, SegmentSetOp):
        return bool(candidate.fusion.uses(op.result))
    if isinstance(op, GatherOp):
        return op.operands[0].owner in candidate.fusion.downstream_of(candidate.fusion.products)
    return isinstance(op, AccumulatingOp) and not isinstance(op, ProductOp | ReduceOp)


def _orient(stage: Stage, computed: int, chain: Chain, candidate: Candidate) -> Axes | None:
    op = stage.op
    assert isinstance(op, ProductOp)
    kept = [axis for axis in op.type.logical if not axis.is_reduction and not axis.is_broadcast]
    columns = [axis for axis in kept if not on_operand(op, computed, axis)]
    own = [axis for axis in kept if not on_operand(op, 1 - computed, axis)]
    if len(columns) != 1 or not own:
        return None
    rows = own[-1:]
    while len(rows) < len(own) and candidate.sizes.holds(less(merge_all(rows).extent, _FEW_ROWS)):
        more = own[-len(rows) - 1 :]
        sources = ((s.op, read) for s, read in stage.producers if s.op in chain.firsts)
        if not all(_spans(first, read, more, candidate) for first, read in sources):
            break
        rows = more
    batch = [axis for axis in kept if axis not in rows and axis not in columns]
    return Axes(
        merge_all(batch) if batch else None, merge_all(rows), columns[0], op.type.logical[-1]
    )


def _spans(first: TensorOp, read: Read, rows: Sequence[Base], candidate: Candidate) -> bool:
    """Returns whether one of a product's operands has these rows in one run, and one has none."""
    axis = canonical(read.mapping.carry(merge_all(rows)))
    sides = [on_operand(first, position, axis) for position in (0, 1)]
    return sides.count(None) == 1 and all(
        side is None or (side.extent == axis.extent and is_one_run(operand, side, candidate))
        for side, operand in zip(sides, first.operands, strict=False)
    )


class _Placement:
    """Gives each stage its axes, from those of a neighbour, and checks that all reads line up."""

    def __init__(self, chain: Chain, frame: ChainFrame) -> None:
        self.chain, self.frame = chain, frame
        self.axes: dict[Stage, Axes] = {}

    def place_all(self, start: Stage, axes: Axes, stages: Sequence[Stage]) -> str | None:
        self.axes[start] = axes
        self._place(start)
        for _ in self.chain.seconds:  # a further second product may lead to further first ones
            for stage in stages:
                self._place(stage)
        for stage in stages:
            if problem := self._record(stage):
                return f"{describe(stage.op.result)} {problem}"
        return None

    def _is_in_loop(self, stage: Stage) -> bool:
        return isinstance(stage.op, AccumulatingOp | ProductOp)

    def _place(self, stage: Stage) -> None:
        known = [(source, read) for source, read in stage.producers if source in self.axes]
        wanted = self.chain.firsts if self._is_in_loop(stage) else self.chain.seconds
        known.sort(key=lambda pair: pair[0].op not in wanted)
        if stage not in self.axes and known:
            source, read = known[0]
            theirs = self.axes[source][: 2 + (source.op in wanted)]
            self.axes[stage] = axes = _lifted(
                Axes(*theirs, *[None] * (3 - len(theirs))), source, read, stage
            )
            if isinstance(op := stage.op, ProductOp) and op in self.chain.seconds:
                rest = uncovered_axes(op.result, axes)
                self.axes[stage] = axes._replace(columns=(rest or [None])[0], terms=axes.columns)
        if stage in self.axes and stage.op in self.chain.seconds:
            for source, read in stage.producers:
                if source.op in self.chain.firsts:
                    self.axes.setdefault(source, _carried(_on_scores(self.axes[stage]), read))

    def _record(self, stage: Stage) -> str | None:
        op, frame = stage.op, self.frame
        if (axes := self.axes.get(stage)) is None:
            return "is not computed from the chain"
        if op in self.chain.firsts:
            axes = axes._replace(terms=op.type.logical[-1])
        if axes.rows is None or uncovered_axes(op.result, axes):
            return "does not have one element for each sum"
        if not all(axis is None or is_whole(axis, axis.extent) for axis in axes):
            return "reads only a part of the sums"
        if not all(self._lines_up(stage, source, read) for source, read in stage.producers):
            return "reads sums that other threads hold"
        if not isinstance(op, ProductOp):
            reduced = [bool(axis and axis.is_reduction) for axis in axes[:3]]
            if isinstance(op, ReduceOp) and (
                reduced != [False, False, True] or len(op.results) > 1
            ):
                return "is no plain reduction along the keys"
            (frame.statistics if isinstance(op, ReduceOp) else frame.epilogue)[stage] = axes
            return None
        left = int(on_operand(op, 0, axes.rows) is None)
        if on_operand(op, 1 - left, axes.rows) or on_operand(op, left, axes.columns):
            return "has an operand with both the rows and the columns"
        if axes.columns is None or self.chain.seconds.get(op, left) != left:
            return "has no columns of its own"
        (frame.seconds if op in self.chain.seconds else frame.firsts).append(
            Product(op, axes, left)
        )
        return None

    def _lines_up(self, stage: Stage, source: Stage, read: Read) -> bool:
        own, theirs = self.axes[stage], self.axes.get(source)
        is_score, is_sum = source.op in self.chain.firsts, source.op in self.chain.seconds
        if theirs is None or stage.op in self.chain.firsts:
            return False
        if (is_sum if self._is_in_loop(stage) else is_score) or (
            self._is_in_loop(stage) and not is_score and source.op not in self.chain.ops
        ):
            return False
        carried = _carried(_on_scores(own) if stage.op in self.chain.seconds else own, read)
        count = 3 if is_score or is_sum else 2
        return all(a == (b and canonical(b)) for a, b in zip(carried[:count], theirs, strict=False))


def _on_scores(second: Axes) -> Axes:
    return Axes(second.batch, second.rows, second.terms)


def _carried(axes: Axes, read: Read) -> Axes:
    return Axes(*(axis and canonical(read.mapping.carry(axis)) for axis in axes[:3]))


def _lifted(axes: Axes, source: Stage, read: Read, reader: Stage) -> Axes:
    """Rewrites a source's axes as terms over those of a stage that reads it."""
    inverse = invert([canonical(term) for term in read.axes], reader.domain.logical)
    rebuild = substitution(dict.fromkeys(source.domain.logical) | inverse)
    found = (axis and rebuild(axis) for axis in axes[:3])
    return Axes(*(axis and canonical(axis) for axis in found))
