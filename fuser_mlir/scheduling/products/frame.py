"""Views a fusion as tiles of a matrix product, with what is computed from each tile.

Several products may share the tiles, as the two of a gated layer do. A stage behind them belongs to
the *epilogue* if the thread that holds a sum holds all that the stage needs. A reduction there
leaves partial results, which the stages of the *tail* read in a second launch. One over
short runs of columns is complete at once, and the epilogue may go on from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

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
)
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import (
    IterDomain,
    Merge,
    Resize,
    Split,
    bases,
    history,
    substitution,
)
from fuser_mlir.domain.axes.root import invert
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.expr import ONE, Expr, product
from fuser_mlir.scheduling.common.frame import find_frame
from fuser_mlir.scheduling.common.loads import is_whole, uncovered_axes
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal
from fuser_mlir.scheduling.products.product_axes import (
    Axes,
    Product,
    oriented,
    sibling_of,
    unshifted,
)
from fuser_mlir.scheduling.products.runs import (
    RUNS,
    coarsened,
    counts_alike,
    grain_of,
    reduces_runs,
    unreduced,
)
from fuser_mlir.target.instructions import COLUMNS, INSTRUCTIONS, PAIR

_MAX_SHORT_TERMS = 64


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
    first = oriented(sums[0], candidate)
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
    terms = product(axis.size for axis in op.type.reduced)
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
    if isinstance(stage.op, ReduceOp) and (problem := _check_reduction(axes, frame)):
        return problem
    frame.run = max(frame.run, _run_of(axes, grain))
    for source, read in stage.producers:
        if source not in placed:
            if (sibling := sibling_of(source, read, axes, frame.products[0], grain)) is None:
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


def _check_reduction(axes: Axes, frame: ProductFrame) -> str | None:
    kinds = [{base.is_reduction for base in bases([axis])} for axis in axes if axis]
    if reduces_runs(axes.columns) and not any(True in each for each in kinds[:-1]):
        grain, is_fixed = frame.grain(axes), frame.extent("columns").constant is not None
        if grain <= PAIR and is_fixed and _run_of(axes, grain) in RUNS:
            return None
    if any(len(each) > 1 for each in kinds):
        return "reduces a part of the rows or of the columns"
    is_across = any(axis and axis.is_reduction for axis in axes[1:])
    return None if is_across else "reduces neither the rows nor the columns"


def _run_of(axes: Axes, grain: int) -> int:
    """Returns how many neighbouring columns a stage needs to lie in one slab."""
    if axes.columns and reduces_runs(axes.columns):
        return (axes.columns.inputs[1].extent.constant or 0) * grain
    return RUNS[0] if grain > 1 else 1


def _grain_of_result(stage: Stage, placed: dict[Stage, Axes], frame: ProductFrame) -> int:
    columns = placed[stage].columns
    return grain_of(columns and unreduced(columns), frame.extent("columns")) or 1


def _axes_like(theirs: Axes, source: Stage, stage: Stage, read: Read) -> Axes | None:
    """Returns a stage's counterparts of the axes of its source, or of pairs of its columns."""
    inverse = invert([unshifted(term) for term in read.axes], stage.domain.logical)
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
        period = _period(term) if is_columns and unshifted(term) == canonical(other) else None
        if period is None:
            return False
        frame.period = max(frame.period, period)
    return True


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
