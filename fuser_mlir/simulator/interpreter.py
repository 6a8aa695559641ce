"""Runs a kernel with every value a NumPy array over threads, or a scalar where they all agree."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects import arith, gpu, memref, scf, vector
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.simulator import memory
from fuser_mlir.simulator.arithmetic import CASTS, COMPARISONS, INTRINSICS, OPS
from fuser_mlir.simulator.bulk_copies import BulkCopies
from fuser_mlir.simulator.memory import AccessHistory, GlobalBuffer, Memory
from fuser_mlir.simulator.threads import Mask, SimulationError, Threads
from fuser_mlir.target.device import WARP

_THREADS_PER_BATCH = 1 << 14

Action = Callable[..., Any]
"""An action takes the threads, the mask and the operands, and returns the op's result."""
Code = list[tuple[Action, Sequence[SSAValue], SSAValue | None]]


def simulate(kernel: GpuKernel, grid: tuple[int, ...], arguments: Sequence[Any]) -> None:
    """Runs a kernel.

    `arguments` has a `GlobalBuffer` for each tensor and a number for each scalar.
    """
    interpreter = _Interpreter(kernel)
    parameters: dict[SSAValue, Any] = {}
    for parameter, argument in zip(kernel.body.args, arguments, strict=True):
        if isinstance(argument, GlobalBuffer):
            description, size = f"argument {parameter.index}", len(argument.data)
            history = AccessHistory(size, description) if kernel.writes(parameter) else None
            argument = Memory(
                description, argument.data, size, 0, argument.written, history, argument.address
            )
        else:
            argument = interpreter.scalar(argument, parameter)
        parameters[parameter] = argument
    total, cluster = prod(grid), kernel.cluster
    blocks_per_batch = max(_THREADS_PER_BATCH // prod(kernel.block) // cluster, 1) * cluster
    step, time = total if kernel.is_cooperative else blocks_per_batch, 0
    for first in range(0, total, step):
        threads = Threads(grid, kernel.block, cluster, range(first, min(first + step, total)), time)
        interpreter.values = dict(parameters)
        try:
            with np.errstate(all="ignore"):
                interpreter.run(interpreter.code, threads, None)
            interpreter.copies.finish()
        except SimulationError as error:
            raise SimulationError(f"in kernel {kernel.name}: {error.message}") from None
        time = threads.time


class _Interpreter:
    def __init__(self, kernel: GpuKernel) -> None:
        self._index = np.dtype(f"int{kernel.index_bits}")
        self.values: dict[SSAValue, Any] = {}
        self.copies = BulkCopies()
        self._effects = _EFFECTS | self.copies.actions()
        self.code = self._compile(kernel.body)

    def scalar(self, number: Any, like: SSAValue) -> Any:
        if isinstance(like.type, IndexType):
            return np.int64(number).astype(self._index)
        return convert(number, dtype_of(like))[()]

    def run(self, code: Code, threads: Threads, mask: Mask) -> Any:
        """Returns what the block yields."""
        values, result = self.values, None
        for action, operands, target in code:
            result = action(threads, mask, *[values[operand] for operand in operands])
            if target is not None:
                values[target] = result
        return result

    def _compile(self, block: Block) -> Code:
        return [
            (self._action(op), tuple(op.operands), op.results[0] if op.results else None)
            for op in block.ops
        ]

    def _action(self, op: Operation) -> Action:
        if function := self._pure(op):
            return lambda threads, mask, *operands: function(*operands)
        match op:
            case scf.ForOp():
                return self._loop(op)
            case scf.IfOp():
                return self._branch(op)
            case memref.AllocaOp():
                dtype, size = dtype_of(op.memref).numpy, lanes_of(op.memref)
                return lambda threads, mask: memory.registers(dtype, size, threads)
            case nv.SharedOp():
                dtype, size = dtype_of(op.buffer).numpy, lanes_of(op.buffer)
                return lambda threads, mask: memory.shared(dtype, size, op.offset.data, threads)
            case memref.LoadOp() | vector.LoadOp():
                lanes = lanes_of(op.results[0])
                return lambda threads, mask, buffer, offset: buffer.load(
                    offset, lanes, mask, threads
                )
            case memref.StoreOp() | vector.StoreOp():
                lanes = lanes_of(op.operands[0])
                return lambda threads, mask, value, buffer, offset: buffer.store(
                    value, offset, lanes, mask, threads
                )
            case gpu.ThreadIdOp() | gpu.BlockIdOp():
                index_of = (
                    Threads.thread_index if isinstance(op, gpu.ThreadIdOp) else Threads.block_index
                )
                dimension = "xyz".index(str(op.dimension.data))
                return lambda threads, mask: index_of(threads, dimension).astype(self._index)
            case nv.ClusterRankOp():
                return lambda threads, mask: (threads.block_index(0) % threads.cluster).astype(
                    self._index
                )
            case nv.ShuffleOp():
                return lambda threads, mask, value: _shuffle(
                    threads, mask, value, op.keep.data, op.flip.data
                )
            case nv.CheckedIndexOp():
                return partial(_checked_index, op)
            case nv.ClusterArriveOp():
                return lambda threads, mask: threads.cluster_arrive(mask, op.relaxed is not None)
        return self._effects[op.name]

    def _pure(self, op: Operation) -> Callable[..., Any] | None:
        match op:
            case arith.ConstantOp() if isinstance(op.value, IntegerAttr | FloatAttr):
                constant = self.scalar(op.value.value.data, op.result)
                return lambda: constant
            case arith.CmpiOp():
                return COMPARISONS[arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data][-2:]]
            case arith.CmpfOp():
                return COMPARISONS[arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data][-2:]]
            case nv.IntrinsicOp():
                return INTRINSICS[op.function.data]
            case vector.BroadcastOp() | scf.YieldOp() | gpu.ReturnOp():
                return lambda value=None: value
            case arith.IndexCastOp() if isinstance(op.result.type, IndexType):
                return lambda value: value.astype(self._index)
            case arith.BitcastOp():
                bits = dtype_of(op.result).numpy
                return lambda value: np.asarray(value).view(bits)[()]
            case _ if op.name in CASTS:
                dtype = dtype_of(op.results[0])
                return lambda value: convert(value, dtype)
        return OPS.get(op.name)

    def _loop(self, op: scf.ForOp) -> Action:
        body, counter = self._compile(op.body.block), op.body.block.args[0]

        def action(threads: Threads, mask: Mask, low: Any, high: Any, step: Any) -> None:
            if not np.ndim(low) and not np.ndim(high):
                for value in np.arange(low, high, step, dtype=self._index):
                    self.values[counter] = value
                    self.run(body, threads, mask)
                return
            active = np.ones(threads.count, bool) if mask is None else mask
            while (active := active & (low < high)).any():  # each thread has bounds of its own
                self.values[counter], low = low, low + step
                self.run(body, threads, None if active.all() else active)

        return action

    def _branch(self, op: scf.IfOp) -> Action:
        branches = [self._compile(region.block) if region.blocks else [] for region in op.regions]
        lanes = lanes_of(op.results[0]) if op.results else 0

        def action(threads: Threads, mask: Mask, condition: Any) -> Any:
            if not np.ndim(condition):
                return self.run(branches[0 if condition else 1], threads, mask)
            results = []
            for code, taken in zip(branches, (condition, ~condition), strict=True):
                active = taken if mask is None else taken & mask
                if code and active.any():
                    results.append(self.run(code, threads, None if active.all() else active))
            if not lanes or len(results) == 1:
                return results[0] if lanes else None
            return np.where(condition if lanes == 1 else condition[:, None], *results)

        return action


def _shuffle(threads: Threads, mask: Mask, value: Any, keep: int, flip: int) -> Any:
    return _shuffle_from(threads, mask, value, threads.local_ids & keep ^ flip)


def _shuffle_from(threads: Threads, mask: Mask, value: Any, lane: Any) -> Any:
    if threads.block_size % WARP:
        raise SimulationError("a shuffle in a block that is not made of whole warps")
    threads.converged(mask, WARP, "a shuffle")
    return value[threads.local_ids // WARP * WARP + lane % WARP] if np.ndim(value) else value


def _checked_index(
    op: nv.CheckedIndexOp, threads: Threads, mask: Mask, value: Any, extent: Any
) -> Any:
    position = np.where(value < 0, value + extent, value)[()] if op.wrap else value
    out_of_range = (position < 0) | (position >= extent)
    if np.any(out_of_range := out_of_range if mask is None else out_of_range & mask):
        bad_index = np.broadcast_to(value, np.shape(out_of_range))[out_of_range].flat[0]
        raise index_site(op).out_of_range(bad_index, extent)
    return position.astype(extent.dtype)


def _remote_store(
    threads: Threads, mask: Mask, value: Any, buffer: Memory, offset: Any, rank: Any
) -> None:
    if not threads.peers_started:
        raise SimulationError("a write to another block that may not have started")
    if np.any(((rank < 0) | (rank >= threads.cluster)) & (True if mask is None else mask)):
        raise SimulationError("a write to a block outside the cluster")
    block = threads.local_ids // threads.block_size
    buffer.store(
        value, offset, 1, mask, threads, (block - block % threads.cluster + rank) * buffer.size
    )


_ATOMICS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_EFFECTS: dict[str, Action] = {
    "gpu.barrier": Threads.block_barrier,
    "nv.cluster_wait": Threads.cluster_wait,
    "nv.grid_barrier": Threads.grid_barrier,
    "nv.forget": lambda threads, mask, buffer: None,
    "nv.shuffle_from": _shuffle_from,
    **{op.name: partial(memory.atomic, _ATOMICS[name]) for name, op in nv.ATOMIC_OPS.items()},
    "nv.remote_store": _remote_store,
}
