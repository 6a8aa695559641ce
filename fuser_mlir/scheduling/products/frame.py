"""Views a fusion as tiles of a matrix product, with what is computed from each tile.

Several products may share the tiles, as the two of a gated layer do. A stage behind them belongs to
the *epilogue* if the thread that holds a sum holds all that the stage needs. A reduction there
leaves partial results, which the stages of the *tail* read in a second launch. One over
short runs of columns is complete at once, and the epilogue may go on from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fuser_mlir.analysis.scaled_blocks import scaled_blocks
from fuser_mlir.analysis.stages import Read, Stage
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    GatherOp,
    LibraryProductOp,
    ProductOp,
    ReduceOp,
    SegmentSetOp,
    TensorOp,
    describe,
    type_of,
)
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import (
    AxisMap,
    Base,
    IterDomain,
    Merge,
    Resize,
    Split,
    bases,
    history,
    merge_all,
    substitution,
)
from fuser_mlir.domain.axes.root import invert
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.expr import ONE, Expr, product
from fuser_mlir.scheduling.common.frame import find_frame
from fuser_mlir.scheduling.common.loads import is_whole, uncovered_axes
from fuser_mlir.scheduling.common.memory_order import output_order
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal
from fuser_mlir.scheduling.products.layouts import is_one_run
from fuser_mlir.scheduling.products.runs import (
    RUNS,
    coarsened,
    counts_alike,
    grain_of,
    paired,
    reduces_runs,
    unreduced,
)
from fuser_mlir.target.instructions import COLUMNS, INSTRUCTIONS, PAIR

_MAX_SHORT_TERMS = 64


class Axes(NamedTuple):
    """These terms over a tensor's logical axes stand for the product's, where it has them."""

    batch: IterDomain | None
    rows: IterDomain | None
    columns: IterDomain | None
    terms: IterDomain | None = None
    blocks: IterDomain | None = None
    """The sum then has blocks of `terms`, which are scaled and added by a reduction."""


class Product(NamedTuple):
    op: ProductOp
    axes: Axes
    left: int
    """This operand has the rows, and the other one the columns."""
    total: tuple[Stage, Axes] | None = None
    """This reduction adds the blocks, if there are any."""

    def operand_axes(self, operand: int) -> Axes:
        return Axes(*(on_operand(self.op, operand, axis) for axis in self.axes))


@dataclass
class ProductFrame:
    products: list[Product]
    epilogue: dict[Stage, Axes]
    tail: list[Stage]
    period: int
    """The epilogue reads other columns within runs of this many. A tile must hold whole runs."""
    short_products: list[Product] = field(default_factory=list)
    """These have so few terms that the epilogue computes them, a slab at a time."""
    run: int = 1
    """The epilogue reduces or packs runs of this many columns. The tiles must then divide them."""

    def transposed(self) -> "ProductFrame":
        """Swaps the rows with the columns, which only a frame without a period or blocks can."""

        def swap(axes: Axes) -> Axes:
            return axes._replace(rows=axes.columns, columns=axes.rows)

        products = [p._replace(axes=swap(p.axes), left=1 - p.left) for p in self.products]
        epilogue = {stage: swap(axes) for stage, axes in self.epilogue.items()}
        return ProductFrame(products, epilogue, self.tail, self.period)

    def extent(self, name: str) -> Expr:
        axis = getattr(self.products[0].axes, name)
        return ONE if axis is None else axis.extent

    @property
    def reductions(self) -> list[Stage]:
        """These leave partial results."""
        whole = [*(p.total[0] for p in self.products if p.total), *self.run_reductions]
        return [s for s in self.epilogue if isinstance(s.op, ReduceOp) and s not in whole]

    @property
    def run_reductions(self) -> list[Stage]:
        return [stage for stage, axes in self.epilogue.items() if reduces_runs(axes.columns)]

    def grain(self, axes: Axes) -> int:
        return grain_of(axes.columns, self.extent("columns")) or 1

    def suits(self, columns: int) -> bool:
        """Returns whether tiles of this width hold whole periods and whole runs."""
        if self.run == 1 and self.period in (1, columns):
            return True
        return columns % (self.period * self.run) == 0 and self.extent("columns") % columns == 0


def product_frame(candidate: Candidate) -> ProductFrame | Refusal:
    """Ask for this through `candidate.analysis`."""
    stages = candidate.stages
    sums = [stage for stage in stages if isinstance(stage.op, ProductOp)]
    sums.sort(key=lambda stage: _is_short(stage.op))
    if not sums:
        return Refusal("it has no matrix product")
    if (problem := _foreign_work(candidate.fusion, sums)) is not None:
        return Refusal(problem)
    extents = (axis.size for stage in sums for axis in stage.domain.logical)
    if candidate.fusion.standalone_ops and not all(map(candidate.sizes.knows, extents)):
        return Refusal("there is no example of its sizes")
    if any(isinstance(op, LibraryProductOp) and op.called for op in candidate.fusion.products):
        return Refusal("its product is left to the library")
    first = _orient(sums[0], candidate)
    if first.axes.rows is None or first.axes.columns is None or first.axes.terms is None:
        return Refusal(f"an operand of {describe(first.op.result)} is a vector")
    placed, frame = dict([first.total or (sums[0], first.axes)]), ProductFrame([first], {}, [], 1)
    if first.total and len(sums) > 1:
        return Refusal("a product with scaled blocks shares its tiles with no other")
    for stage in sorted(stages, key=lambda stage: _reads_only(stage, sums[1:])):
        if stage in sums or stage in placed:
            continue
        if any(p in frame.tail or p in frame.reductions for p, _ in stage.producers):
            frame.tail.append(stage)
            continue
        if problem := _place(stage, placed, frame, sums):
            return Refusal(f"{describe(stage.op.result)} {problem}")
    if len(frame.products) + len(frame.short_products) != len(sums):
        return Refusal("no output combines its products")
    frame.epilogue |= {
        s: Axes(*axes[:3]) for s, axes in placed.items() if s.op in candidate.fusion.output_ops
    }
    is_stored = any(p.op in candidate.fusion.output_ops for p in frame.short_products)
    is_far = frame.period > 1 or candidate.device.arch not in INSTRUCTIONS[ParallelType.MMA].archs
    if frame.short_products and (is_stored or is_far):
        return Refusal("it combines sums of different lengths")
    if frame.run > 1 and (problem := _check_runs(frame)):
        return Refusal(problem)
    return _check_tail(frame, candidate.fusion) or frame


def _is_short(op: TensorOp) -> bool:
    terms = product(axis.size for axis in op.type.logical if axis.is_reduction)
    return 0 < (terms.constant or 0) <= _MAX_SHORT_TERMS


def _foreign_work(fusion: Subgraph, sums: Sequence[Stage]) -> str | None:
    if any(stage.producers for stage in sums):
        return "a product needs the whole result of another stage"
    if fusion.updates or any(
        isinstance(op, SegmentSetOp) for op in fusion.ops if fusion.uses(op.result)
    ):
        return "it writes in place, or is to be divided"
    if not all(
        isinstance(op, ProductOp | ReduceOp) for op in fusion.ops if isinstance(op, AccumulatingOp)
    ):
        return "it has a scan, a sort or a scatter"
    late = fusion.downstream_of(stage.op for stage in sums)
    if any(isinstance(op, GatherOp) and op.operands[0].owner in late for op in fusion.ops):
        return "it gathers from a product's result"
    return None


def _reads_only(stage: Stage, products: Sequence[Stage]) -> bool:
    """Such a stage waits until another one has lined these products up with the first."""
    is_plain = not isinstance(stage.op, ReduceOp)
    return is_plain and all(source in products for source, _ in stage.producers)


def _varies(op: TensorOp, operand: int, axis: Base) -> bool:
    return on_operand(op, operand, axis) is not None


def on_operand(op: TensorOp, operand: int, axis: IterDomain | None) -> IterDomain | None:
    visible = type_of(op.operands[operand]).visible
    own: AxisMap = {
        logical: None
        if root is None or visible[root.position].is_broadcast
        else visible[root.position]
        for logical, root in zip(op.type.logical, op.root(operand).logical, strict=True)
        if root is None or isinstance(root, Base)
    }
    return axis and substitution(own)(axis)


def _orient(stage: Stage, candidate: Candidate) -> Product:
    """The columns are what lies innermost in the first output, if one operand alone has that."""
    op = stage.op
    assert isinstance(op, ProductOp)
    blocks = scaled_blocks(op) if stage.consumers else None
    kept = [a for a in op.type.logical if not a.is_reduction and not a.is_broadcast and a != blocks]
    readers = [
        (reader, read) for reader, read in stage.consumers if not isinstance(reader.op, ReduceOp)
    ]
    innermost = [axis for axis in output_order(stage) if axis in kept][-1:]
    for reader, read in readers[:1]:
        innermost = bases(map(read.mapping.carry, output_order(reader)[-1:]))
    right = int(all(axis not in kept or _varies(op, 1, axis) for axis in innermost))

    def longest_run(operand: int) -> list[Base]:
        own = [a for a in kept if _varies(op, operand, a) and not _varies(op, 1 - operand, a)]
        runs = (own[start:] for start in range(len(own)))
        tensor = op.operands[operand]
        fits = (
            run
            for run in runs
            if is_one_run(tensor, on_operand(op, operand, merge_all(run)), candidate)
        )
        return next(fits, own[-1:])

    rows, columns = longest_run(1 - right), longest_run(right)
    batch = [axis for axis in kept if axis not in rows and axis not in columns]
    terms = [axis for axis in op.type.logical if axis.is_reduction]
    groups = (merge_all(axes) if axes else None for axes in (batch, rows, columns, terms))
    axes = Axes(*groups)._replace(blocks=blocks)
    if blocks is None:
        return Product(op, axes, 1 - right)
    total = stage.consumers[0][0]
    alike = substitution(dict(zip(op.type.visible, total.domain.logical, strict=True)))
    return Product(
        op, axes, 1 - right, (total, Axes(*(a and alike(a) for a in axes._replace(terms=None))))
    )


def _place(
    stage: Stage, placed: dict[Stage, Axes], frame: ProductFrame, sums: Sequence[Stage]
) -> str | None:
    """Adds a stage to the epilogue, with any further products that it reads, or says why not."""
    known = [(source, read) for source, read in stage.producers if source in placed]
    if not known or (frame.products[0].total and len(known) < len(stage.producers)):
        return "is not computed from the first product"
    source, read = min(known, key=lambda each: _grain_of_result(each[0], placed, frame))
    if (axes := _axes_like(placed[source], source, stage, read)) is None:
        return "does not have one element for each sum"
    grain = frame.grain(axes)
    if grain > PAIR and grain != _grain_of_result(source, placed, frame):
        return "reads sums that other threads hold"
    if reduces_runs(axes.columns) and not any(a and _is_reduced(a) for a in axes[:2]):
        assert isinstance(axes.columns, Merge)
        run = (axes.columns.inner.extent.constant or 0) * grain
        if run not in RUNS or grain > PAIR or not frame.extent("columns").constant:
            return (
                f"reduces runs of columns that are not {RUNS[0]} to {RUNS[-1]} long, or not fixed"
            )
        frame.run = max(frame.run, run)
    elif any(len({base.is_reduction for base in bases([axis])}) > 1 for axis in axes if axis):
        return "reduces a part of the rows or of the columns"
    elif isinstance(stage.op, ReduceOp) and not any(a and a.is_reduction for a in axes[1:]):
        return "reduces neither the rows nor the columns"
    frame.run = max(frame.run, RUNS[0] if grain > 1 else 1)
    for source, read in stage.producers:
        if source not in placed:
            if (sibling := _sibling(source, read, axes, frame.products[0], grain)) is None:
                return "combines products of different shapes"
            assert sibling.axes.terms is not None
            if sibling.axes.terms.extent == frame.extent("terms"):
                frame.products.append(sibling)
            elif (
                _is_short(sibling.op)
                and len(source.consumers) == 1
                and source.op.operand_type().dtype.is_half_width_float
            ):
                frame.short_products.append(sibling)
            else:
                return "combines sums of different lengths"
            placed[source] = sibling.axes
        coarsest = max(grain, _grain_of_result(source, placed, frame))
        if not _reads_own_sums(axes, read, placed[source], coarsest, frame):
            return "reads sums that other threads hold"
    frame.epilogue[stage] = axes
    if reduces_runs(axes.columns):
        placed[stage] = axes
    return None


def _is_reduced(axis: IterDomain) -> bool:
    return any(base.is_reduction for base in bases([axis]))


def _grain_of_result(stage: Stage, placed: dict[Stage, Axes], frame: ProductFrame) -> int:
    columns = placed[stage].columns
    return grain_of(columns and unreduced(columns), frame.extent("columns")) or 1


def _axes_like(theirs: Axes, source: Stage, stage: Stage, read: Read) -> Axes | None:
    """Returns a stage's counterparts of the axes of its source, or of pairs of its columns."""
    inverse = invert([_unshifted(term) for term in read.axes], stage.domain.logical)
    counterpart = substitution(dict.fromkeys(source.domain.logical) | inverse)
    batch, rows, columns = theirs[:3]
    assert columns is not None
    columns = unreduced(columns)
    is_even = (columns.extent.constant or 1) % PAIR == 0
    for wanted in (columns, coarsened(columns, PAIR))[: 1 + is_even]:
        found = (axis and counterpart(axis) for axis in (batch, rows, wanted))
        axes = Axes(*(axis and canonical(axis) for axis in found))
        pairs = zip(axes, (batch, rows, wanted), strict=False)
        if all(not axis or is_whole(own, axis.extent) for own, axis in pairs):
            return None if uncovered_axes(stage.op.result, axes) else axes
    return None


def _reads_own_sums(axes: Axes, read: Read, theirs: Axes, grain: int, frame: ProductFrame) -> bool:
    """It may read any column of the same grain. One that is further off widens the period."""
    for own, other, is_columns in zip(axes, theirs, (False, False, True), strict=False):
        term = own and canonical(read.mapping.carry(own))
        if not term or not other or term == canonical(other):
            continue
        if is_columns and grain > 1:
            return counts_alike(term, other, frame.extent("columns").offset // grain)
        period = _period(term) if is_columns and _unshifted(term) == canonical(other) else None
        if period is None:
            return False
        frame.period = max(frame.period, period)
    return True


def _sibling(stage: Stage, read: Read, reader: Axes, first: Product, grain: int) -> Product | None:
    op = stage.op
    assert isinstance(op, ProductOp)
    batch, rows, columns = (axis and _unshifted(read.mapping.carry(axis)) for axis in reader[:3])
    columns = columns and paired(columns) if grain == PAIR else columns
    terms = merge_all([axis for axis in op.type.logical if axis.is_reduction])
    axes = Axes(batch, rows, columns, terms)
    if grain > 1 and not (first.axes.columns and is_whole(columns, first.axes.columns.extent)):
        return None
    steps = history(axis for axis in axes if axis)
    if not all(isinstance(step, Base | Merge) and not step.is_broadcast for step in steps):
        return None
    for left in (first.left, 1 - first.left):
        apart = not on_operand(op, left, axes.columns) and not on_operand(op, 1 - left, axes.rows)
        if apart and not uncovered_axes(op.result, axes):
            return Product(op, axes, left)
    return None


def _unshifted(term: IterDomain) -> IterDomain:
    """Drops the slices and pads that move an axis and keep its extent."""
    shifts = (a for a in history([term]) if isinstance(a, Resize) and a.extent == a.source.extent)
    return canonical(substitution({shift: shift.source for shift in shifts})(term) or term)


def _period(term: IterDomain) -> int | None:
    """Returns the run of columns within which a term moves, if it stays within a thread."""
    shift, *others = (axis for axis in history([term]) if isinstance(axis, Resize))
    run, distance = shift.extent.constant, shift.left.constant
    if others or run is None or distance is None or run.bit_count() != 1:
        return None
    is_innermost = shift == term or (isinstance(term, Merge) and term.inner == shift)
    is_own = run == PAIR or distance % COLUMNS == 0
    return (
        run
        if is_innermost
        and is_own
        and (not isinstance(shift.source, Split) or shift.source.is_inner)
        else None
    )


def _check_runs(frame: ProductFrame) -> str | None:
    if frame.period > 1 or frame.short_products or frame.reductions:
        return "runs of columns share an epilogue only with elementwise math"
    grains = {_grain_of_result(stage, frame.epilogue, frame) for stage in frame.run_reductions}
    return "it reduces runs of different lengths" if len(grains) > 1 else None


def _check_tail(frame: ProductFrame, fusion: Subgraph) -> Refusal | None:
    if not frame.reductions:
        return None
    for stage in frame.tail:
        sources = (source for source, _ in stage.producers)
        if isinstance(stage.op, ReduceOp) or not set(sources) <= set(frame.reductions):
            return Refusal(f"{describe(stage.op.result)} needs a second pass over the sums")
    rest = find_frame(fusion, [*frame.reductions, *frame.tail])
    if isinstance(rest, Refusal):
        return rest
    larger = [stage for stage in frame.tail if rest.axes[stage].column]
    return (
        Refusal(f"{describe(larger[0].op.result)} is larger than the reduction") if larger else None
    )
