"""These primitives expose a product's sums, and put them on the tensor cores."""

from dataclasses import replace

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import function_of
from fuser_mlir.dialects.fuser import (
    ELEMENTWISE_OPS,
    BroadcastOp,
    CastOp,
    ContractOp,
    LibraryProductOp,
    PermuteOp,
    TensorOp,
    definition,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.iter_domain import split
from fuser_mlir.domain.axes.replay import replay_domains, replay_loop
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType, TensorDomain
from fuser_mlir.errors import ScheduleError
from fuser_mlir.rewrites.schedule.transforms import edit_domain
from fuser_mlir.target.instructions import (
    COLUMNS,
    INSTRUCTIONS,
    PAIR,
    ROWS,
    SUM_BYTES,
    WARP_ROWS,
)


def expose_sums(op: LibraryProductOp) -> tuple[SSAValue, SSAValue]:
    """Replaces a product by a contraction, its bias and its rounding, which all keep its loops.

    Returns the contraction, then the tensor that takes the product's place.
    """

    def add(new: TensorOp) -> SSAValue:
        new.location = op.location
        Rewriter.insert_op(new, InsertPoint.before(op))
        return new.result

    left, right = (tuple(op.places(position)) for position in (0, 1))
    value = sums = add(
        ContractOp.make(
            op.operands[:2],
            None,
            op.type.logical,
            left=left,
            right=right,
            tf32=op.tf32,
            chained=op.chained,
        )
    )
    if len(op.operands) == 3:
        bias, rows = add(CastOp.make(op.operands[2:], op.type.dtype.for_math)), op.places(2)[0]
        bias = add(BroadcastOp.make([bias], axes=tuple(range(rows)))) if rows else bias
        value = add(ELEMENTWISE_OPS["add"].make([sums, bias]))
    result = add(CastOp.make([value], op.type.dtype, approx=op.approx))
    domain = domain_of(op.result)
    set_domain(sums, replace(replay_loop(domain, domain_of(sums)), memory=MemoryType.LOCAL))
    replayed = replay_domains(domain.by_element(), domain_of(result))
    set_domain(result, replace(replayed, memory=domain.memory, inline=domain.inline))
    result.name_hint = op.result.name_hint
    sums.name_hint = op.result.name_hint and f"{op.result.name_hint}_sums"
    Rewriter.replace_op(op, [], [result])
    function_of(result).update_function_type()
    return sums, result


def read_in_place(sums: SSAValue, position: int, spread: bool = False) -> None:
    """Lets a contraction read an operand's source instead of its permutation, to share its cache.

    With `spread` the operand gets a broadcast axis, by which a cache can share loops that it lacks.
    """
    op = sums.owner
    assert isinstance(op, ContractOp)
    value, places = op.operands[position], op.places(position)
    while isinstance(view := value.owner, PermuteOp):
        order = view.order.data
        value, places = view.operands[0], tuple(places[order.index(n)] for n in range(len(order)))
    if spread and not any(axis.is_broadcast for axis in type_of(value).visible):
        missing = min(set(op.places(1 - position)).difference(places))
        value, places = _with_leading_broadcast(value), (missing, *places)
    old, op.operands[position] = op.operands[position], value
    op.update(**{"right" if position else "left": places})
    while isinstance(view := old.owner, PermuteOp) and not old.first_use:
        old = view.operands[0]
        Rewriter.erase_op(view)


def _with_leading_broadcast(value: SSAValue) -> SSAValue:
    """All the readers of a tensor get the same one."""
    owner = value.owner
    first = owner.next_op if isinstance(owner, Operation) else owner.first_op
    assert first is not None
    users = users_of(value)
    found = next((op for op in users if isinstance(op, BroadcastOp) and op.axes.data == (0,)), None)
    wider = found or BroadcastOp.make([value], axes=(0,))
    if wider is not first:
        if found:
            found.detach()
        Rewriter.insert_op(wider, InsertPoint.before(first))
    return wider.result


def use_instruction(tensor: SSAValue, kind: ParallelType) -> None:
    """Turns a product's last three loop axes, its rows, columns and terms, into instructions.

    They become `[TIDz: warps, TIDy: 8, TIDx: 4, columns / 8, 2 rows, 2 columns, terms]`, of which
    the last four have the instruction's parallel type. A warp has 16 rows.
    """
    op = definition(tensor)
    if not isinstance(op, ContractOp | LibraryProductOp) or kind not in INSTRUCTIONS:
        raise schedule_error(tensor, "use_instruction takes a matrix product, and Mma or Wgmma")
    instruction, terms_needed = INSTRUCTIONS[kind], SUM_BYTES // op.operand_type().dtype.itemsize

    def lay_out(domain: TensorDomain) -> TensorDomain:
        outer, tile = domain.loop[:-3], domain.loop[-3:]
        height, width, depth = [0, 0, 0, *(axis.extent.constant or 0 for axis in tile)][-3:]
        if (
            [axis.is_reduction for axis in tile] != [False, False, True]
            or len(outer) < domain.inline
            or not 0 < width <= instruction.max_columns
            or (height % (WARP_ROWS * instruction.warps), width % COLUMNS) != (0, 0)
            or (height and depth) != terms_needed
        ):
            raise ScheduleError(
                f"{kind.value} needs the last three axes of {domain.show(domain.loop)} to be a "
                f"multiple of {WARP_ROWS * instruction.warps} rows, a multiple of {COLUMNS} "
                f"columns up to {instruction.max_columns}, and {terms_needed} terms"
            )
        rows, columns, terms = tile
        warp, rows = split(rows, WARP_ROWS) if height > WARP_ROWS else (None, rows)
        half, row = split(rows, ROWS)
        octet, columns = split(columns, COLUMNS) if width > COLUMNS else (None, columns)
        quad, pair = split(columns, PAIR)
        threads = {warp: ParallelType.TIDZ, row: ParallelType.TIDY, quad: ParallelType.TIDX}
        named = threads | dict.fromkeys((octet, half, pair, terms), kind)
        kinds = {axis: each for axis, each in named.items() if axis is not None}
        domain = domain.with_loop([*outer, *kinds])
        return replace(domain, parallel={**domain.parallel, **kinds})

    edit_domain(tensor, lay_out)
