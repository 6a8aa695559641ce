"""Leaves each op purely local, or exactly one collective.

    s = sum(x) over [DIDx: 2, 3]   ->   p = sum(x) over [3]; s = sum(p) over [DIDx: 2]
    y = exp(x), sharded otherwise  ->   e = exp(x); y = copy(e)

An op is local if each device holds all that it reads. So it may read a part of a replicated tensor,
or keep a part of what it computes. Only a copy, or a reduction of a DID axis alone, communicates.

An op that needs all of a sharded axis gets an allgather first. Those are a slice, pad, flip,
concatenation, scan, sort, arg-max or lookup along it, any scatter, a complex `prod`, and attention
on other than its batch and head axes. Attention with dropout, and its seed and offset outputs,
gather all of their operands. A reduction along several mesh axes takes one collective for each, and
`var_mean` takes two allreduces. A `linear` whose contracted axis is sharded adds its bias once,
after the sum.
"""

from dataclasses import dataclass
from math import prod

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.shardings import (
    Division,
    communication_of,
    held,
    logical_sharding,
    visible_sharding,
)
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    ELEMENTWISE_OPS,
    BroadcastOp,
    CastOp,
    ConstantOp,
    CopyOp,
    FullOp,
    PartialProductOp,
    ReduceOp,
    SegmentSetOp,
    TensorOp,
    TensorType,
    UpdateOp,
    domain_of,
    type_of,
)
from fuser_mlir.dialects.fuser.library import LibraryProductOp, LinearOp
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.dialects.program import scheduler_of
from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.devices.communication import reduction_between
from fuser_mlir.domain.devices.sharding import Sharding, device_axes
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.schedule import rfactor
from fuser_mlir.rewrites.sharding.sharding_pass import ShardingPass
from fuser_mlir.rewrites.sharding.tensor_edits import (
    copy_after,
    copy_of,
    give_layout,
    insert_before,
    shard,
    take_over,
    visible_layout,
    visible_type,
)


def is_local(op: TensorOp, sizes: Sizes) -> bool:
    if isinstance(op, CopyOp):
        return communication_of(op) is None
    division = Division.of(op, sizes)
    return division is None or (
        not division.contracted
        and _has_declared_part(division)
        and all(_has_operand(division, position) for position in range(len(op.operands)))
    )


def _has_operand(division: Division, position: int) -> bool:
    present = held(division.op.operands[position])
    return present is None or present.contains(division.operand(position))


def _computed(division: Division) -> Sharding:
    visible = division.op.type.visible
    return division.result().select([axis.position for axis in visible]).stored(visible)


def _has_declared_part(division: Division) -> bool:
    declared = held(division.op.result)
    return declared is None or _computed(division).contains(declared)


class _Decomposition:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.copies: dict[tuple[SSAValue, Sharding], SSAValue] = {}

    def decompose(self, op: TensorOp) -> None:
        if isinstance(op, CopyOp):
            communication_of(op)  # refuses what no collective does
        elif (division := Division.of(op, self.sizes)) is None:
            return
        elif isinstance(op, UpdateOp) and held(op.result) != held(op.target):
            raise schedule_error(op.result, "must be sharded like the input that it overwrites")
        elif division.contracted and len(op.operands) == 3 and isinstance(op, LinearOp):
            self.pull_out_bias(op)
        else:
            op.operands = [self.operand(division, position) for position in range(len(op.operands))]
            if division.contracted:
                self.reduce_across_devices(op, division)
            else:
                self.keep_local(op, division)

    def operand(self, division: Division, position: int) -> SSAValue:
        """Returns the operand, or a copy of it in which each device finds what it reads."""
        operand = division.op.operands[position]
        if (present := held(operand)) is None or _has_operand(division, position):
            return operand
        mesh, kinds = division.operand(position).stored(type_of(operand).visible)
        if mesh == present.mesh:  # along the other mesh axes, a device picks its part for itself
            kinds = tuple(kind if kind in present.axes else None for kind in kinds)
        key = operand, Sharding(mesh, kinds)
        if key not in self.copies:
            self.copies[key] = self.add(division.op, copy_of(operand), key[1])
        return self.copies[key]

    def keep_local(self, op: TensorOp, division: Division) -> None:
        declared = logical_sharding(op.result)
        assert declared is not None
        if not _has_declared_part(division):
            self.reshard_after(op, division.result())
        else:  # a DID axis that no partial results follow from
            pairs = zip(op.type.logical, declared.axes, strict=True)
            kinds = tuple(None if axis.is_reduction else kind for axis, kind in pairs)
            shard(op.result, Sharding(declared.mesh, kinds))

    def reshard_after(self, op: TensorOp, sharding: Sharding) -> None:
        for copy in copy_after(op):
            give_layout(op.result, _row_major(op.result), sharding)
            self.decompose(copy)

    def reduce_across_devices(self, op: TensorOp, division: Division) -> None:
        """Emits a local reduction, then one collective for each mesh axis that it runs along."""
        declared, layout = visible_sharding(op.result), visible_layout(op.result)
        assert declared is not None
        along = [division.kinds[factor] for factor in sorted(division.contracted)][-1]
        with blame(op.result):
            source, destination = _computed(division), declared.stored(op.type.visible)
            if len(op.results) > 1:
                is_direct = source == destination
            else:
                is_direct = reduction_between(source, destination, along, "add") is not None
        if not is_direct:
            self.reshard_after(op, division.result())
            declared, layout = _computed(division), _row_major(op.result)
        last = self.split_product(op, division) if isinstance(op, LibraryProductOp) else op
        assert isinstance(last, ReduceOp)
        if last is op:
            self.split_reduction(last, division)
        if len(last.results) > 1:
            self.merge_welford_states(last, layout)
            return
        kept = iter(declared.axes)
        kinds = tuple(along if axis.is_reduction else next(kept) for axis in last.type.logical)
        along_only = Sharding(declared.mesh, kinds)
        if declared.mesh != division.mesh:
            # The reduced axis has the devices of the source, so the result cannot name them.
            along_only = Sharding(declared.mesh, (None,) * len(kinds))
        give_layout(last.result, layout, along_only)

    def split_reduction(self, op: ReduceOp, division: Division) -> None:
        """Factors out all but the last DID axis, or for Welford's states all but the DID axes."""
        give_layout(op.result, _row_major(op.result), division.result())
        local, across = _reduced_loops(op)
        if local:
            rfactor(op.result, local)
        else:
            needed = division.operand(0)
            op.operands = [self.exactly(op, operand, needed) for operand in op.operands]
        for _ in across[1:] if len(op.results) == 1 else ():
            rfactor(op.result, _reduced_loops(op)[1][:1])

    def exactly(self, user: TensorOp, operand: SSAValue, sharding: Sharding) -> SSAValue:
        """A collective sends all that a device holds, so a part gets a tensor of its own."""
        if visible_sharding(operand) == sharding:
            return operand
        return self.add(user, SegmentSetOp.of([operand], [visible_type(operand)]), sharding)

    def split_product(self, op: LibraryProductOp, division: Division) -> ReduceOp:
        *kept, contracted = op.type.logical
        sharding = division.result()
        parts, dtype = sharding.parts(len(kept)), op.type.dtype
        blocks = [Base(0, parts), Base(0, contracted.size // parts, IterType.REDUCTION)]
        partial = PartialProductOp.of(
            op.operands,
            [TensorType.of([*kept, *blocks], dtype)],
            function=op.function,
            left=tuple(op.places(0)),
            right=tuple(op.places(1)),
        )
        insert_before(op, partial, Sharding(sharding.mesh, (*sharding.axes, None)))
        summed = TensorType.of([*kept, Base(0, parts, IterType.REDUCTION)], dtype)
        total = insert_before(op, ReduceOp.of(partial.results, [summed], combiner="add"), sharding)
        total.result.name_hint = op.result.name_hint
        op.result.replace_all_uses_with(total.result)
        return total

    def pull_out_bias(self, op: LinearOp) -> None:
        """Each device would add the bias to its partial product, so it is added to the sum."""
        x, weight, bias = op.operands
        declared, rows = visible_sharding(op.result), len(op.operand_type(0).visible) - 1
        assert declared is not None
        columns = declared.select(range(rows, len(declared.axes)))
        spread = Sharding(declared.mesh, (*[None] * rows, *columns.axes))
        product = insert_before(op, LinearOp.of([x, weight], op.result_types), None)
        shard(product.result, logical_sharding(op.result) or declared)
        created: list[TensorOp] = [product]

        def then(step: TensorOp, sharding: Sharding) -> SSAValue:
            created.append(insert_before(op, step, sharding.stored(step.type.logical)))
            return step.result

        total, math_type = product.result, op.type.dtype.for_math
        is_narrow = math_type is not op.type.dtype
        if is_narrow:
            total = then(CastOp.make([total], math_type), declared)
            bias = then(CastOp.make([bias], math_type), columns)
        if rows:
            bias = then(BroadcastOp.make([bias], axes=tuple(range(rows))), spread)
        total = then(ELEMENTWISE_OPS["add"].make([total, bias]), declared)
        if is_narrow:
            then(CastOp.make([total], op.type.dtype), declared)
        take_over(op.result, created[-1])
        for step in created:
            self.decompose(step)

    def merge_welford_states(self, op: ReduceOp, layout: TensorDomain) -> None:
        """Merges the Welford states of devices, which have equal counts.

        The mean is that of their means. What deviates from it is what deviates from each device's
        mean, plus that mean's own deviation for each element.
        """
        means, whole = op.operands[0], logical_sharding(op.result)
        assert whole is not None
        across = op.type.reduced_positions
        others = tuple(
            None if position in across else kind for position, kind in enumerate(whole.axes)
        )

        def constant(value: float) -> SSAValue:
            step = ConstantOp.make((), op.type.dtype, value=Literal.spell(value))
            return insert_before(op, step, None).result

        def apply(name: str, *operands: SSAValue) -> SSAValue:
            return insert_before(op, ELEMENTWISE_OPS[name].make(operands), whole).result

        def total(terms: SSAValue) -> SSAValue:
            step = insert_before(op, ReduceOp.of([terms], [op.type], combiner="add"), None)
            give_layout(step.result, layout, whole)
            self.decompose(step)
            return step.result

        if len(op.operands) == 1:  # each device has one element
            ones = FullOp.of([constant(1.0)], [visible_type(means)])
            deviations, counts = constant(0.0), insert_before(op, ones, whole).result
        else:
            deviations, counts = op.operands[1:]
        mean = total(apply("mul", means, constant(1 / prod(map(whole.parts, across)))))
        spread = self.add(op, BroadcastOp.make([mean], axes=across), Sharding(whole.mesh, others))
        offset = apply("sub", means, spread)
        shift = apply("mul", counts, apply("mul", offset, offset))
        merged = mean, total(apply("add", deviations, shift)), total(counts)
        for old, new in zip(op.results, merged, strict=True):
            new.name_hint = old.name_hint
            old.replace_all_uses_with(new)

    def add(self, anchor: TensorOp, op: TensorOp, sharding: Sharding) -> SSAValue:
        self.decompose(insert_before(anchor, op, sharding))
        return op.result


def _row_major(tensor: SSAValue) -> TensorDomain:
    return TensorDomain.of(visible_type(tensor).logical)


def _reduced_loops(op: ReduceOp) -> tuple[list[int], list[int]]:
    """Returns the positions of the reduction loops within a device, and of those across devices."""
    domain = domain_of(op.result)
    reduced = [position for position, axis in enumerate(domain.loop) if axis.is_reduction]
    across = [position for position in reduced if domain.loop[position] in device_axes(domain)]
    return [position for position in reduced if position not in across], across


@dataclass(frozen=True)
class DecomposeReshardingsPass(ShardingPass):
    """Add copies and rfactors until each op is purely local, or exactly one collective."""

    name = "decompose-reshardings"

    def rewrite(self, function: FuncOp, sizes: Sizes) -> None:
        decomposition = _Decomposition(sizes)
        for op in Subgraph.of(function).ops:
            if scheduler_of(function) is None:
                decomposition.decompose(op)
            elif not is_local(op, sizes):
                raise schedule_error(
                    op.result,
                    "needs data from other devices, which a fusion that is scheduled by hand "
                    "cannot get: it is one kernel",
                )
