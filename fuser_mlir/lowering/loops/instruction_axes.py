"""Matches the trailing loop axes of a contraction with the tile of a tensor-core instruction."""

from math import prod
from typing import NamedTuple

from fuser_mlir.analysis.stages import Stage
from fuser_mlir.dialects.fuser import ContractOp, type_of
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.domain.axes.iter_domain import IterDomain, bases
from fuser_mlir.domain.axes.tensor_domain import LAUNCH_TYPES, ParallelType
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.target.instructions import COLUMNS, INSTRUCTIONS, QUAD, ROWS, SUM_BYTES


class InstructionAxes(NamedTuple):
    """These are positions in the loop domain, named as in `target/instructions.py`."""

    left: int
    """This operand of the op has the instruction's rows, and the other one its columns."""
    warp: int | None
    row: int
    half: int
    octets: list[int]
    quad: int
    pair: int
    terms: list[int]


def instruction_depth(stage: Stage) -> int | None:
    """Returns the depth from which a stage with an instruction has only unrolled loops."""
    domain = stage.domain
    if domain.instruction is None:
        return None
    inner = (*LAUNCH_TYPES, ParallelType.UNROLL, domain.instruction)
    loops = [n + 1 for n, axis in enumerate(domain.loop) if domain.parallel_type(axis) not in inner]
    return max([domain.inline, *loops, *(p.domain.inline for p, _ in stage.producers)])


def operands_along(op: ContractOp, axis: IterDomain) -> set[int]:
    """Returns the operands that vary along a loop axis."""
    found: set[int] = set()
    for position, operand in enumerate(op.operands):
        derived = op.root(position).logical
        terms = [
            term
            for base in bases([axis])
            if base.position >= 0 and (term := derived[base.position])
        ]
        if any(not type_of(operand).visible[root.position].is_broadcast for root in bases(terms)):
            found.add(position)
    return found


def match_instruction(stage: Stage, kernel: Kernel) -> InstructionAxes:
    """Raises an error, with the axis and the rule, unless the hardware can run the stage."""
    op, domain, kind = stage.op, stage.domain, stage.domain.instruction
    assert kind is not None
    kinds, instruction = list(map(domain.parallel_type, domain.loop)), INSTRUCTIONS[kind]
    covered = [position for position, each in enumerate(kinds) if each is kind]

    def require(holds: bool, position: int, rule: str) -> None:
        if not holds:
            where = f"axis {position} of {domain.show(domain.loop)}"
            raise schedule_error(op.result, f"{where}: {rule}")

    def extent(*positions: int) -> int:
        return prod(domain.loop[position].extent.offset for position in positions)

    first = covered[0]
    require(isinstance(op, ContractOp), first, f"only a matrix product can use {kind.value}")
    assert isinstance(op, ContractOp)
    left_type, right_type = (type_of(operand).dtype for operand in op.operands)
    obstacle = instruction.obstacle(left_type, right_type, kernel.device)
    require(obstacle is None, first, obstacle or "")
    require(
        left_type is not DType.F32 or bool(op.tf32), first, "f32 operands would lose bits in TF32"
    )
    for position in range(first, len(kinds)):
        require(
            kinds[position] in (kind, *LAUNCH_TYPES),
            position,
            "no loop may lie inside an instruction",
        )
    for thread, size in ((ParallelType.TIDX, QUAD), (ParallelType.TIDY, ROWS)):
        rule = f"{kind.value} needs an axis of {size} on {thread.value}, and a block of that size"
        require(thread in kinds and extent(kinds.index(thread)) == size, first, rule)
        require(kernel.geometry.get(thread) == size, kinds.index(thread), rule)
    quad, row = kinds.index(ParallelType.TIDX), kinds.index(ParallelType.TIDY)
    warp = kinds.index(ParallelType.TIDZ) if ParallelType.TIDZ in kinds else None
    warps = 1 if warp is None else extent(warp)
    rule = f"{kind.value} needs all the block's warps on TIDz, a multiple of {instruction.warps}"
    fills_block = kernel.geometry.get(ParallelType.TIDZ, 1) == warps
    require(warps % instruction.warps == 0 and fills_block, first if warp is None else warp, rule)

    terms = [position for position in covered if domain.loop[position].is_reduction]
    needed = SUM_BYTES // left_type.itemsize
    require(
        extent(*terms) == needed, covered[-1], f"{kind.value} sums {needed} terms of {left_type}"
    )
    sums = [position for position in covered if position not in terms]
    rule = f"a thread's sums are [up to {instruction.max_columns // COLUMNS}, 2 rows, 2 columns]"
    require([extent(position) for position in sums[-2:]] == [2, 2], first, rule)
    *octets, half, pair = sums
    require(extent(*octets) * COLUMNS <= instruction.max_columns, first, rule)
    left = min(operands_along(op, domain.loop[row]), default=0)
    for position in (row, half, quad, pair, *octets):
        axis, is_row = domain.loop[position], position in (row, half)
        is_own = operands_along(op, axis) == {left if is_row else 1 - left}
        rule = f"it must be a {'row' if is_row else 'column'} axis, which only one operand has"
        require(is_own and not axis.is_reduction, position, rule)
    return InstructionAxes(left, warp, row, half, octets, quad, pair, terms)
