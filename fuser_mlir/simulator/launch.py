"""Runs a launch, one batch of blocks after another."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel
from fuser_mlir.lowering.value_types import lanes_of
from fuser_mlir.simulator.asynchronous_ops import ASYNCHRONOUS_OPS, ROLE_OPS
from fuser_mlir.simulator.clocks import Clocks, Kind
from fuser_mlir.simulator.interpreter import Interpreter
from fuser_mlir.simulator.memory import AccessHistory, GlobalBuffer, Memory
from fuser_mlir.simulator.strands import DeadlockError, Strand, Unit, interleave
from fuser_mlir.simulator.threads import SimulationError, Threads
from fuser_mlir.target.device import WARP

_THREADS_PER_BATCH = 1 << 14
_SHARED_BYTES_PER_BATCH = 1 << 21


class _Order(NamedTuple):
    width: int
    """A strand has this many threads of each block."""
    blocks: int
    """A batch has this many blocks."""
    is_reversed: bool = False
    """The last strand that can go on does, rather than the first."""


def simulate(
    kernel: GpuKernel,
    grid: tuple[int, ...],
    arguments: Sequence[Any],
    sizes: Mapping[str, int] | None = None,
) -> None:
    """Runs a kernel.

    `arguments` has a `GlobalBuffer` for each tensor and a number for each scalar. `sizes` has the
    values of the symbols in the kernel's tensor maps.
    """
    for tensor_map in kernel.tensor_maps:
        tensor_map.at(sizes or {})  # which refuses what a GPU's driver would
    try:
        with np.errstate(all="ignore"):
            _Launch(kernel, grid, arguments, sizes or {}).run()
    except SimulationError as error:
        raise SimulationError(f"in kernel {kernel.name}: {error.message}") from None


class _Launch:
    def __init__(
        self,
        kernel: GpuKernel,
        grid: tuple[int, ...],
        arguments: Sequence[Any],
        sizes: Mapping[str, int],
    ) -> None:
        self._kernel, self._grid, self._sizes = kernel, grid, sizes
        self._arguments = dict(zip(kernel.body.args, arguments, strict=True))
        self._threads = prod(kernel.block)
        self._in_strands = bool(ops_within(kernel.function, ASYNCHRONOUS_OPS))
        self._interpreter = Interpreter(kernel, self._in_strands)

    def run(self) -> None:
        kernel, cluster = self._kernel, self._kernel.cluster
        blocks = _THREADS_PER_BATCH // self._threads
        if self._in_strands:
            blocks = min(blocks, _SHARED_BYTES_PER_BATCH // max(kernel.shared_bytes, 1))
        fewest = max(prod(self._grid), 1) if kernel.is_cooperative else cluster
        blocks = max(blocks // cluster * cluster, fewest)
        if not self._in_strands:
            return self._run_in(_Order(self._threads, blocks))
        saved = [
            (given, given.copy())
            for parameter, given in self._arguments.items()
            if isinstance(given, GlobalBuffer) and kernel.writes(parameter)
        ]

        def run_both_ways(width: int, blocks: int) -> None:
            for is_reversed in (False, True)[: 1 + (width < self._threads)]:
                for buffer, before in saved:
                    buffer.restore(before)
                self._run_in(_Order(width, blocks, is_reversed))

        try:
            run_both_ways(
                4 * WARP if ops_within(kernel.function, ROLE_OPS) else self._threads, blocks
            )
        except DeadlockError:  # the lock step of a strand's warps or blocks may be the only cause
            run_both_ways(WARP, fewest)

    def _run_in(self, order: _Order) -> None:
        kernel, total, time = self._kernel, prod(self._grid), 0
        parameters = self._parameters()
        for first in range(0, total, order.blocks):
            blocks = range(first, min(first + order.blocks, total))
            batch = Threads(self._grid, kernel.block, kernel.cluster, blocks, time)
            if self._in_strands:
                time = self._run_strands(batch, parameters, order)
            else:
                batch.values, batch.sizes = dict(parameters), self._sizes
                self._interpreter.run(self._interpreter.code, batch, None)
                time = batch.time

    def _parameters(self) -> dict[SSAValue, Any]:
        parameters: dict[SSAValue, Any] = {}
        for parameter, given in self._arguments.items():
            if isinstance(given, GlobalBuffer):
                name, size = f"argument {parameter.index}", len(given.data)
                history = AccessHistory(size, name) if self._kernel.writes(parameter) else None
                given = Memory(name, given.data, size, 0, given.written, history, given.address)
            else:
                given = self._interpreter.scalar(given, parameter)
            parameters[parameter] = given
        return parameters

    def _run_strands(self, batch: Threads, parameters: dict[SSAValue, Any], order: _Order) -> int:
        """Returns the time at which the batch ends."""
        size, inits = self._threads, ops_within(self._kernel.function, nv.MBarrierInitOp)
        mbarriers = sum(lanes_of(op.barriers) for op in inits)
        ids = range(batch.blocks.start * size, batch.blocks.stop * size)
        kinds = Kind.LOAD + 1 + mbarriers // size
        clocks = Clocks(ids, size * batch.cluster, size * prod(self._grid), kinds, batch.time)
        units: dict[type, Unit] = {}
        coroutines = []
        for first in range(0, size, order.width):
            strand = Strand(batch, range(first, min(first + order.width, size)), clocks, units)
            strand.values, strand.sizes = dict(parameters), self._sizes
            coroutines.append(self._interpreter.steps(self._interpreter.code, strand, None))
        interleave(coroutines[::-1] if order.is_reversed else coroutines, clocks, size)
        for unit in units.values():
            unit.finish()
        return clocks.time
