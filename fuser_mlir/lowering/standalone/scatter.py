"""The kernels of a scatter that combines: one copies the old values, the next adds the new ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from fuser_mlir.dialects import host, loop, nv
from fuser_mlir.dialects.fuser import ScatterOp
from fuser_mlir.dialects.locations import index_site
from fuser_mlir.dialects.loop import HARDWARE_IDS
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import Expr, ceildiv, product, total
from fuser_mlir.lowering.host.segment_program import SegmentProgram
from fuser_mlir.lowering.loops.open_kernel import OpenKernel
from fuser_mlir.lowering.standalone.lines import coordinates
from fuser_mlir.scheduling.common.heuristics import vector_width
from fuser_mlir.scheduling.common.memory_order import stored_axes

_THREADS = 128
_ATOMICS = {"add": nv.AtomicAddOp, "max": nv.AtomicMaxOp}


def lower_scatter(program: SegmentProgram, op: ScatterOp) -> None:
    if op.combiner is None:
        raise op.error("only one with a combiner has a kernel: run choose-scatter-winners first")
    old, index, values = op.operands
    tensors, axis = [*program.segment.args, op.result], op.axis.data
    order, lanes = [each.position for each in stored_axes(op.result)], vector_width([op.result])
    with _each_element(program, tensors, op.type.shape, order, lanes) as (code, at):
        code.store(code.evaluate(old, at), op.result, at)
    memory = program.on_host[op.result].owner
    assert isinstance(memory, host.AllocOp)
    with _each_element(program, tensors, op.loop_shape, range(len(op.loop_shape))) as (code, at):
        value = code.evaluate(values, at if op.operand_type(2).visible else ())
        at[axis] = code.bind(code.evaluate(index, at), op.type.shape[axis], index_site(op))
        offset = total(i * stride for i, stride in zip(at, memory.strides.data, strict=True))
        view = code.external[op.result].owner
        assert isinstance(view, loop.ViewOp)
        atomic = _ATOMICS[op.combiner.data].of([value, view.memory, code.builder.index(offset)])
        code.builder.add(atomic)


@contextmanager
def _each_element(
    program: SegmentProgram,
    tensors: Sequence[SSAValue],
    shape: Sequence[Expr],
    order: Sequence[int],
    lanes: int = 1,
) -> Iterator[tuple[OpenKernel, list[Expr]]]:
    """A launch whose body runs once at each coordinate of a shape."""
    count = product(shape)
    geometry = {ParallelType.BIDX: ceildiv(count, _THREADS * lanes), ParallelType.TIDX: _THREADS}
    thread = HARDWARE_IDS[ParallelType.BIDX] * _THREADS + HARDWARE_IDS[ParallelType.TIDX]
    with program.launch(geometry, tensors) as code, code.loop(lanes, ParallelType.VECTORIZE) as i:
        flat = thread * lanes + i
        with code.when(less(flat, count)):
            yield code, coordinates(flat, shape, order)
