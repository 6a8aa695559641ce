"""Estimates the time of a product whose blocks stage its operands with all their threads.

The constants are fitted to a sweep of tiles, types and alignments on an H200.
"""

from dataclasses import dataclass

from fuser_mlir.analysis.instruction_counts import instructions
from fuser_mlir.scheduling.common.cost_model import Launch, microseconds
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.workload import workload
from fuser_mlir.scheduling.products.epilogue_values import epilogue_instructions
from fuser_mlir.scheduling.products.frame import ProductFrame
from fuser_mlir.scheduling.products.layouts import views_of
from fuser_mlir.scheduling.products.product_axes import Axes
from fuser_mlir.scheduling.products.staging import StagedOperand, staged_operands
from fuser_mlir.target.device import WARP

_MMA_SLOWDOWN = 2.4
"""At best these kernels take this many times as long as the best ones on the tensor cores."""
_CACHE_SLOWDOWN = 3.2
"""A byte of a tile takes as long as this many that stream from the L2 cache."""
_IN_WORDS, _IN_ELEMENTS = 1.5, 2.5
"""It takes this many times longer still if its line is not aligned to a vector, or to a word."""
_STALL = 0.3
"""A step waits so many microseconds at its barriers, during which only prefetches go on."""
_COPY = 0.25
"""An asynchronous copy takes so many instructions for each byte."""
_STORE, _IN_TURN = 7, 2
"""A sum's store takes so many instructions, and those of an epilogue overlap little else."""
_OTHER_REGISTERS = 36
"""A thread has so many registers beside its sums, and twice as many if it computes operands."""


@dataclass(frozen=True)
class BlockProductParameters:
    rows: int
    """A tile has this many rows."""
    columns: int
    """A tile has this many columns."""
    warps: int
    """This many warps share a tile."""
    depth: int
    """One step sums this many terms."""
    stages: int = 1
    """An operand in memory has this many tiles in flight or in use. With 1, none is prefetched."""


def shared_bytes(p: BlockProductParameters, candidate: Candidate) -> int:
    operands = candidate.analysis(staged_operands)
    return sum(each.shared_bytes(p.rows, p.columns, p.depth, p.stages) for each in operands)


def block_microseconds(
    frame: ProductFrame, p: BlockProductParameters, on_cores: bool, candidate: Candidate
) -> float:
    batch, rows, columns, terms, blocks = (candidate.size(frame.extent(n)) for n in Axes._fields)
    tiles = batch * ceil_div(rows, p.rows) * ceil_div(columns, p.columns)
    steps, products = ceil_div(terms, p.depth) * blocks, len(frame.products)
    first, work = frame.products[0], candidate.analysis(workload)
    stages = (stage for stage in candidate.stages if stage.op is first.op)
    prologue = sum(instructions(op) for stage in stages for op, _ in stage.evaluations[1:])
    issued = (
        _IN_TURN * tiles * p.rows * p.columns * (_STORE + epilogue_instructions(frame, candidate))
    )
    itemsize, operands = first.op.operand_type().dtype.itemsize, candidate.analysis(staged_operands)
    unstaged = 0 if operands else tiles * steps * p.depth * (p.rows + p.columns)  # x times itself
    cached = unstaged * itemsize * _CACHE_SLOWDOWN * _IN_ELEMENTS
    for operand in operands:
        elements = tiles * steps * p.depth * (p.rows if operand.axes.rows else p.columns)
        is_copied = operand.is_in_memory and p.stages > 1
        issued += elements * (itemsize * _COPY if is_copied else 1 + prologue)
        cached += elements * itemsize * _CACHE_SLOWDOWN * _misalignment(operand, candidate)
    sums = tiles * steps * products * p.depth * p.rows * p.columns
    prefetches = p.stages > 1 and all(each.is_in_memory or each.sources for each in operands)
    held = p.rows * p.columns * (products + bool(first.total)) // (p.warps * WARP)
    computes = not all(each.is_in_memory for each in operands)
    launch = Launch(
        work.read + work.written,
        issued + (0 if on_cores else 1.4 * sums * max(itemsize // 4, 1) ** 2),
        tiles,
        p.warps * WARP,
        registers=held * max(itemsize // 4, 1) + _OTHER_REGISTERS * (1 + computes),
        shared_bytes=shared_bytes(p, candidate),
        cached_bytes=cached,
        flops=_MMA_SLOWDOWN * sums * itemsize * on_cores,
        steps=steps * products,
        stall=_STALL,
        prefetches=prefetches,
    )
    return microseconds(launch, candidate.device)


def _misalignment(operand: StagedOperand, candidate: Candidate) -> float:
    if operand.is_in_memory or views_of(operand.tensor, candidate) is None:
        return 1
    return _IN_WORDS if operand.sources else _IN_ELEMENTS
