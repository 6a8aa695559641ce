"""Runs a kernel with every value a NumPy array over threads, or a scalar where they all agree."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import isgeneratorfunction
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith, gpu, memref, scf, vector
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.lowering.gpu.gpu_kernel import GpuKernel
from fuser_mlir.lowering.value_types import dtype_of, lanes_of
from fuser_mlir.simulator import memory, tensor_cores
from fuser_mlir.simulator.arithmetic import CASTS, COMPARISONS, INTRINSICS, OPS
from fuser_mlir.simulator.async_copies import tensor_map
from fuser_mlir.simulator.asynchronous_ops import strand_action
from fuser_mlir.simulator.matrix_copies import copy_matrices
from fuser_mlir.simulator.memory import Memory
from fuser_mlir.simulator.strands import Steps
from fuser_mlir.simulator.threads import Mask, SimulationError, Threads
from fuser_mlir.target.device import WARP

Action = Callable[..., Any]
"""An action takes the threads, the mask and the operands, and returns the op's result."""


class _Instruction(NamedTuple):
    action: Action
    operands: Sequence[SSAValue]
    result: SSAValue | None
    waits: bool
    """The action is a coroutine."""


Code = list[_Instruction]


class Interpreter:
    def __init__(self, kernel: GpuKernel, in_strands: bool) -> None:
        self._kernel, self._in_strands = kernel, in_strands
        self._index = np.dtype(f"int{kernel.index_bits}")
        self.code = self._compile(kernel.body)

    def scalar(self, number: Any, like: SSAValue) -> Any:
        if isinstance(like.type, IndexType):
            return np.int64(number).astype(self._index)
        return convert(number, dtype_of(like))[()]

    def run(self, code: Code, threads: Threads, mask: Mask) -> Any:
        """Runs code that never waits, and returns what its block yields."""
        values, result = threads.values, None
        for action, operands, target, _ in code:
            result = action(threads, mask, *[values[operand] for operand in operands])
            if target is not None:
                values[target] = result
        return result

    def steps(self, code: Code, threads: Threads, mask: Mask) -> Steps:
        """Runs any code, as a coroutine."""
        values, result = threads.values, None
        for action, operands, target, waits in code:
            result = action(threads, mask, *[values[operand] for operand in operands])
            if waits:
                result = yield from result
            if target is not None:
                values[target] = result
        return result

    def _compile(self, block: Block) -> Code:
        code = []
        for op in block.ops:
            action, result = self._action(op), op.results[0] if op.results else None
            waits = self._in_strands and isgeneratorfunction(action)
            code.append(_Instruction(action, tuple(op.operands), result, waits))
        return code

    def _action(self, op: Operation) -> Action:
        if function := self._pure(op):
            return lambda threads, mask, *operands: function(*operands)
        if self._in_strands and (action := strand_action(op, self._kernel)):
            return action
        match op:
            case scf.ForOp():
                return self._loop(op)
            case scf.IfOp():
                return self._branch(op)
            case memref.AllocaOp():
                dtype, size = dtype_of(op.memref).numpy, lanes_of(op.memref)
                if any(isinstance(use.operation, nv.WgmmaOp) for use in op.memref.uses):
                    return partial(_fragments, dtype, size)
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
            case nv.TensorMapOp():
                return partial(tensor_map, op)
            case nv.MatrixCopyOp():
                return partial(copy_matrices, op)
            case nv.DescriptorOp():
                return partial(tensor_cores.descriptor, op)
        return _EFFECTS[op.name]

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

        def iterations(
            threads: Threads, mask: Mask, low: Any, high: Any, step: Any
        ) -> Iterator[Mask]:
            if not np.ndim(low) and not np.ndim(high):
                for value in np.arange(low, high, step, dtype=self._index):
                    threads.values[counter] = value
                    yield mask
                return
            active = np.ones(threads.count, bool) if mask is None else mask
            while (active := active & (low < high)).any():  # each thread has bounds of its own
                threads.values[counter], low = low, low + step
                yield None if active.all() else active

        def action(threads: Threads, *operands: Any) -> None:
            for active in iterations(threads, *operands):
                self.run(body, threads, active)

        def coroutine(threads: Threads, *operands: Any) -> Steps:
            for active in iterations(threads, *operands):
                yield from self.steps(body, threads, active)

        return coroutine if any(instruction.waits for instruction in body) else action

    def _branch(self, op: scf.IfOp) -> Action:
        branches = [self._compile(region.block) if region.blocks else [] for region in op.regions]
        lanes = lanes_of(op.results[0]) if op.results else 0

        def taken(mask: Mask, condition: Any) -> list[tuple[Code, Mask]]:
            if not np.ndim(condition):
                return [(branches[0 if condition else 1], mask)]
            masks = (side if mask is None else side & mask for side in (condition, ~condition))
            return [
                (code, None if active.all() else active)
                for code, active in zip(branches, masks, strict=True)
                if code and active.any()
            ]

        def merged(condition: Any, results: list[Any]) -> Any:
            if not lanes or len(results) == 1:
                return results[0] if lanes else None
            return np.where(condition if lanes == 1 else condition[:, None], *results)

        def action(threads: Threads, mask: Mask, condition: Any) -> Any:
            results = [self.run(code, threads, active) for code, active in taken(mask, condition)]
            return merged(condition, results)

        def coroutine(threads: Threads, mask: Mask, condition: Any) -> Steps:
            results = []
            for code, active in taken(mask, condition):
                results.append((yield from self.steps(code, threads, active)))
            return merged(condition, results)

        waits = any(instruction.waits for code in branches for instruction in code)
        return coroutine if waits else action


def _fragments(dtype: np.dtype[Any], size: int, threads: Threads, mask: Mask) -> Memory:
    buffer = memory.registers(dtype, size, threads)
    buffer.history = tensor_cores.FragmentHistory(len(buffer.data), size)
    return buffer


def _shuffle(threads: Threads, mask: Mask, value: Any, keep: int, flip: int) -> Any:
    return _shuffle_from(threads, mask, value, threads.local_ids & keep ^ flip)


def _shuffle_from(threads: Threads, mask: Mask, value: Any, lane: Any) -> Any:
    threads.whole_warps(mask, "a shuffle")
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
    block = threads.block_of
    buffer.store(
        value, offset, 1, mask, threads, (block - block % threads.cluster + rank) * buffer.size
    )


_ATOMICS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_EFFECTS: dict[str, Action] = {
    "gpu.barrier": Threads.block_barrier,
    "nv.cluster_wait": Threads.cluster_wait,
    "nv.grid_barrier": Threads.grid_barrier,
    "nv.forget": lambda threads, mask, buffer: None,
    "nv.mma": tensor_cores.mma,
    "nv.shuffle_from": _shuffle_from,
    **{op.name: partial(memory.atomic, _ATOMICS[name]) for name, op in nv.ATOMIC_OPS.items()},
    "nv.remote_store": _remote_store,
}
