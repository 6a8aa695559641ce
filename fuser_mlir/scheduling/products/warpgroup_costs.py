"""Estimates the time of a product on Hopper's warpgroups. The constants are fitted to sweeps."""

from typing import NamedTuple

from fuser_mlir.scheduling.common.cost_model import LAUNCH, least_microseconds
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.scheduling.products.shared_tiles import LINE_BYTES, panel_width
from fuser_mlir.scheduling.products.warpgroup_schedule import WarpgroupParameters
from fuser_mlir.target.device import WARP, Device
from fuser_mlir.target.instructions import WARPGROUP_WARPS

CACHED_BYTES = 16 << 20
"""An operand of this size stays in the L2 cache while the other one streams through."""
# These are the rates of one multiprocessor, for each microsecond.
_SUMS = 51_000
"""It advances this many sums by one step."""
_FETCHED_BYTES = 115_000
_INSTRUCTIONS = 224_000
_STORE_INSTRUCTIONS = 7
_ONE_WARPGROUP = 1.7
"""An epilogue takes this much longer if each scheduler has just one warp to run."""
_SHORT_EPILOGUE, _LONG_EPILOGUE, _LONG_FETCHED = 25, 2.4, 0.35
"""Beyond so many instructions for each sum, each further one costs this many more.

It costs less if it works on fetched matrices, which hold no registers.
"""
_EARLY_BYTE, _LATE_BYTE, _LONE_BYTE = 0.006, 0.014, 0.055
"""A thread waits this long for each byte of a matrix: prefetched, not, and with few in flight."""
_BYTE_IN_TURN = 0.0027
"""A prefetched byte delays a team's turn by this much."""
_BYTE_LOAD = 20
"""Loading a matrix of bytes costs this many instructions, since a quad reads part of a sector."""
_FURTHER_LOAD = 40
"""Each loaded matrix beyond the first costs this many."""
_CONTENTION = 0.5
"""This share of one team's math delays the other team's products."""
_ROW_OF_ZEROS, _LATENCY = 0.005, 1.2
_SHALLOW = 0.3
"""If the stages that are being filled cover less than the latency, this share of the rest shows."""
_NARROW_PANELS = {32: 1.12, 16: 3}
"""Copies with only so many 16-bit elements in a row take this many times as long."""
_MISSES, _TIE = 0.2, 0.015
"""Each byte fetched for a sum costs these shares: if the operands miss the cache, and always."""
_ODD_WIDTH, _STRADDLING = 1.04, 1.4
_SERIALIZED = 1.25
"""ptxas overlaps no products in a kernel that can report a bad index."""
_OVERLAP = 6


class ProductWork(NamedTuple):
    """Describes a fusion to the estimate, at its typical sizes."""

    batch: int
    rows: int
    columns: int
    steps: int
    """A sum has this many steps of 128 bytes."""
    products: int
    row_operands: int
    column_operands: int
    instructions: float
    """The epilogue takes this many for each sum."""
    bytes: int
    transposes_columns: bool = False
    """An operand's columns then lie next to each other in memory, and come in panels."""
    straddling: float = 0
    """This share of the operands has rows that start within a cache line."""
    block_instructions: int = 0
    """Adding a block takes this many for each sum."""
    checks_indices: bool = False
    fetchable: tuple[int, ...] = ()
    """These are the item sizes of the epilogue's matrices that tile copies can fetch."""
    unfetchable: tuple[int, ...] = ()
    period: int = 1

    def tiles(self, rows: int, columns: int) -> int:
        return self.batch * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)

    def step_bytes(self, rows: int, columns: int) -> int:
        return 128 * (rows * self.row_operands + columns * self.column_operands)

    def loaded(self, p: WarpgroupParameters) -> tuple[int, ...]:
        """Returns the item sizes of the matrices that the threads load from global memory."""
        return self.unfetchable if p.matrix_stages else self.fetchable + self.unfetchable


def warpgroup_microseconds(work: ProductWork, p: WarpgroupParameters, device: Device) -> float:
    rounds = ceil_div(work.tiles(p.rows, p.columns) * p.splits, p.blocks)
    main = ceil_div(work.steps, p.splits) * _step(work, p)
    math = p.rows * p.columns * (_instructions(work, p) if p.splits == 1 else 0) / _INSTRUCTIONS
    epilogue = math + p.rows * p.columns * _STORE_INSTRUCTIONS / _INSTRUCTIONS
    if p.splits == 1:
        penalty = _LONG_FETCHED if p.matrix_stages and not work.unfetchable else _LONG_EPILOGUE
        epilogue += p.rows * p.columns * penalty * _excess(work, p) / _INSTRUCTIONS
    epilogue *= _ONE_WARPGROUP if p.warps == WARPGROUP_WARPS else 1
    if p.splits == 1 and p.prefetch == 2 and p.ping_pong:
        main += _loaded_bytes(work, p) * _BYTE_IN_TURN
    elif p.splits == 1:
        epilogue += _loaded_bytes(work, p) * _wait_for_a_byte(work, p)
    if p.ping_pong:
        turn = max(main + _CONTENTION * min(math, main), (main + epilogue) / 2)
        if p.matrix_stages == 1:  # the teams' epilogues then take turns too
            turn = max(turn, epilogue + _LATENCY)
        busy = rounds * turn + min(main, epilogue)
    else:
        busy = rounds * (main + epilogue)
    memory = least_microseconds(work.bytes, 0, 0, device)
    total = ((LAUNCH + busy) ** _OVERLAP + memory**_OVERLAP) ** (1 / _OVERLAP)
    if p.splits > 1:  # the partial sums stay in the L2 cache
        sums = p.splits * work.batch * work.rows * work.columns
        total += least_microseconds(4 * sums, work.instructions * sums / p.splits, 0, device)
    return total


def _instructions(work: ProductWork, p: WarpgroupParameters) -> float:
    loaded = work.loaded(p)
    return work.instructions + _BYTE_LOAD * loaded.count(1) + _FURTHER_LOAD * len(loaded[1:])


def _excess(work: ProductWork, p: WarpgroupParameters) -> float:
    return max(_instructions(work, p) + _STORE_INSTRUCTIONS - _SHORT_EPILOGUE, 0)


def _loaded_bytes(work: ProductWork, p: WarpgroupParameters) -> float:
    """Returns what a thread loads of the epilogue's matrices, for one tile."""
    columns = work.period if work.period > 1 else p.columns  # a rotation's tables repeat
    return min(p.rows, work.rows) * columns / (p.warps * WARP) * sum(work.loaded(p))


def _wait_for_a_byte(work: ProductWork, p: WarpgroupParameters) -> float:
    """A long epilogue has no registers left for loads in flight."""
    if p.prefetch == 2:
        return _EARLY_BYTE
    if p.warps == WARPGROUP_WARPS:
        return _LONE_BYTE
    if work.period > 1:  # the tables stay in the cache
        return _EARLY_BYTE
    return _LONE_BYTE if _excess(work, p) else _LATE_BYTE


def _step(work: ProductWork, p: WarpgroupParameters) -> float:
    """Returns the time of one step along the sum, which waits for the products or the copies."""
    sums, fetched = p.rows * p.columns * work.products, work.step_bytes(p.rows, p.columns)
    outside = max(p.rows - work.rows, 0) + max(p.columns - work.columns, 0)
    copies = (
        fetched * (1 + _STRADDLING * work.straddling) / _FETCHED_BYTES + outside * _ROW_OF_ZEROS
    )
    if work.transposes_columns:
        copies *= _NARROW_PANELS.get(panel_width(p.columns, 2), 1)
    smaller = min(work.rows * work.row_operands, work.columns * work.column_operands)
    is_uncached = smaller * work.steps * LINE_BYTES > CACHED_BYTES and work.steps > 32
    misses = _MISSES * max(fetched / sums - 1.5, 0) if is_uncached else 0
    products = sums / _SUMS + sums * max(work.block_instructions - 0.6, 0) / _INSTRUCTIONS
    products *= _SERIALIZED if work.checks_indices else 1
    step = max(products, copies)
    step += _SHALLOW * max(_LATENCY / max(p.stages - 1, 1) - step, 0)
    return (
        max(step, _LATENCY / p.stages)
        * (1 + misses + _TIE * fetched / sums)
        * (_ODD_WIDTH if p.columns % 32 else 1)
    )
