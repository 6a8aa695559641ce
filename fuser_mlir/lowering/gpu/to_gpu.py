"""Converts `loop` kernels to `gpu.func`s over `scf`, `memref`, `vector` and `nv`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith, gpu, memref, scf, vector
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr, VectorType
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import LAUNCH, consult_sizes, functions
from fuser_mlir.dialects.syntax.attributes import Int, Words
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition, less
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, product
from fuser_mlir.errors import FuserError, ScheduleError
from fuser_mlir.lowering.builder import Builder, dtype_of, lanes_of, memory_of
from fuser_mlir.lowering.gpu.index_math import INDEX, IndexMath, magnitude
from fuser_mlir.lowering.gpu.subset import (
    INDEX_BITS,
    RESIDENT_BLOCKS,
    SHARED_BYTES,
    SIZE_PARAMETERS,
    UNROLL,
)
from fuser_mlir.lowering.kernel import Kernel, enclosing_loops
from fuser_mlir.lowering.passes.sweep_direction import BACKWARDS
from fuser_mlir.scheduling.common.heuristics import ceil_div
from fuser_mlir.target.device import device_of

_SHARED_ALIGNMENT = 16
_MAX_UNROLLED = 512


class _Converter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.entry = Block(arg_types=[argument.type for argument in kernel.function.args])
        self.builder = Builder(self.entry)
        self.math = IndexMath(kernel.facts, self.entry, self._free_symbol)
        self.size_names: list[str] = []
        self.shared_bytes = 0
        self.unrolled = _loops_to_unroll(kernel)

    def run(self) -> gpu.FuncOp:
        function = self.kernel.function
        for old, new in zip(function.args, self.entry.args, strict=True):
            new.name_hint = old.name_hint
            old.replace_all_uses_with(new)
        self._convert_block(self.kernel.body)
        if self.shared_bytes > self.kernel.device.shared_bytes:
            raise ScheduleError(
                f"the kernel needs {self.shared_bytes} bytes of shared memory, and the limit is "
                f"{self.kernel.device.shared_bytes}"
            )
        result = gpu.FuncOp(
            function.sym_name.data, (self.entry.arg_types, ()), Region(self.entry), True
        )
        result.location = function.location
        result.attributes |= function.attributes | {
            SIZE_PARAMETERS: Words(tuple(self.size_names)),
            INDEX_BITS: Int(self._index_bits()),
            SHARED_BYTES: Int(self.shared_bytes),
        }
        if resident := self._resident_blocks():
            result.attributes[RESIDENT_BLOCKS] = Int(resident)
        return result

    def _index_bits(self) -> int:
        """32 only if every index is proved to fit, for all the sizes that pass the guards."""
        bounds = [magnitude(index, self.kernel.facts) for index in self.math.computed]
        largest = {bound.terms: bound for bound in sorted(bounds, key=lambda bound: bound.offset)}
        limits = (less(bound, 1 << 31) for bound in largest.values())
        return 32 if all(self.kernel.sizes.holds(c, if_unknown=False) for c in limits) else 64

    def _free_symbol(self, name: str) -> SSAValue:
        """Hardware ids are read once, at the entry. Any other symbol becomes an argument."""
        kind = next((k for k, known in loop.HARDWARE_IDS.items() if known.text == name), None)
        if kind is None:
            self.size_names.append(name)
            return self.entry.insert_arg(INDEX, len(self.entry.args))
        entry, geometry = Builder(self.entry), self.kernel.geometry
        cluster = geometry.get(ParallelType.CLUSTER, ONE)
        if kind is ParallelType.CLUSTER:  # the remainder changes nothing, but tells NVRTC the range
            rank = entry.add(nv.ClusterRankOp.of((), [INDEX])).result
            return entry.op(arith.RemUIOp, rank, self.math.value(cluster))
        dimension = gpu.DimensionAttr(gpu.DimensionEnum(name[-1]))
        id_op = gpu.ThreadIdOp if kind in THREAD_TYPES else gpu.BlockIdOp
        value = entry.op(id_op, result=INDEX, dimension=dimension)
        if kind is ParallelType.BIDX and cluster != 1:  # clusters lie along x
            value = entry.op(arith.DivUIOp, value, self.math.value(cluster))
        if kind is ParallelType.BIDX and BACKWARDS in self.kernel.function.attributes:
            value = entry.op(arith.SubiOp, self.math.value(geometry[kind] - 1), value)
        return value

    def _resident_blocks(self) -> int:
        """A grid of a few blocks for each multiprocessor is meant to run all at once."""
        geometry, device = self.kernel.geometry, self.kernel.device
        blocks = product(geometry[kind] for kind in geometry if kind not in THREAD_TYPES).constant
        threads = product(geometry[kind] for kind in geometry if kind in THREAD_TYPES).offset
        each, rest = divmod(blocks or 0, device.multiprocessors)
        return each if not rest and each * threads <= device.resident_threads // 2 else 0

    def _convert_block(self, block: Block) -> None:
        for op in list(block.ops):
            new = self._convert(op)
            if new is None:
                op.detach()
                self.builder.add(op)
            for old, value in zip(op.results, new or (), strict=False):
                value.name_hint = value.name_hint or old.name_hint
                old.replace_all_uses_with(value)

    def _region(
        self, fill: Callable[[], Sequence[SSAValue] | None], block: Block | None = None
    ) -> Region:
        block = block or Block()
        with self.math.scope(block), self.builder.inside(block):
            self.builder.add(scf.YieldOp.create(operands=fill() or ()))
        return Region(block)

    def _convert(self, op: Operation) -> Sequence[SSAValue] | None:
        """Emits what replaces an op and returns its results, or `None` to keep the op."""
        build, math = self.builder, self.math
        match op:
            case loop.ForOp():
                self._convert_loop(op)
            case loop.IfOp():
                test = math.test(op.conditions.data)
                then = self._region(lambda: self._convert_block(op.then.block))
                otherwise = Region()
                if op.otherwise.block.first_op is not None:
                    otherwise = self._region(lambda: self._convert_block(op.otherwise.block))
                build.add(scf.IfOp.create(operands=[test], regions=[then, otherwise]))
            case loop.LoadOp():
                return [self._masked_value(op.mask, lambda: self._load(op), op.value)]
            case loop.StoreOp():
                self._masked(op.mask, lambda: self._store(op))
            case loop.ValueOp():
                return [
                    build.op(arith.IndexCastOp, math.value(op.index.data), result=op.value.type)
                ]
            case loop.TestOp():
                return [math.test(op.conditions.data)]
            case loop.BindOp():
                self._bind(op)
            case memref.AllocaOp() if memory_of(op.memref) is MemoryType.SHARED:
                offset = ceil_div(self.shared_bytes, _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT
                self.shared_bytes = offset + lanes_of(op.memref) * dtype_of(op.memref).itemsize
                shared = nv.SharedOp.of((), op.result_types, offset=offset)
                return Builder(self.entry).add(shared).results
            case ReturnOp():
                build.add(gpu.ReturnOp.create())
            case _ if op.dialect_name() == "loop":
                raise FuserError(f"{op.name} must be lowered before convert-to-gpu")
            case _:
                return None
        return []

    def _convert_loop(self, op: loop.ForOp) -> None:
        bounds = [self.math.value(bound) for bound in (ZERO, op.below.data, ONE)]
        body = Block(arg_types=[INDEX])

        def fill() -> None:
            self.math.define(op.counter.data, body.args[0])
            self._convert_block(op.body)

        attributes = {UNROLL: UnitAttr()} if op in self.unrolled else {}
        self.builder.add(
            scf.ForOp.create(
                operands=bounds, regions=[self._region(fill, body)], attributes=attributes
            )
        )

    def _bind(self, op: loop.BindOp) -> None:
        value = op.value
        if op.when:  # where the element is not needed, any valid index will do
            zero = self.builder.constant(0, dtype_of(value))
            value = self.builder.op(arith.SelectOp, self.math.test(op.when.data), value, zero)
        if op.in_range:
            index = self.builder.op(arith.IndexCastOp, value, result=INDEX)
        else:
            checked = nv.CheckedIndexOp.of([value, self.math.value(op.below.data)], [INDEX])
            checked.update(wrap=op.wrap, site=op.site and op.site.data)
            index = self.builder.add(checked).result
        self.math.define(op.counter.data, index)

    def _load(self, op: loop.LoadOp) -> SSAValue:
        if op.written_in:
            raise FuserError("a thread reads what another wrote: run insert-barriers first")
        op_type = vector.LoadOp if isinstance(op.value.type, VectorType) else memref.LoadOp
        return self.builder.op(op_type, op.buffer, self._offset(op), result=op.value.type)

    def _store(self, op: loop.StoreOp) -> None:
        operands = [op.value, op.buffer, self._offset(op)]
        if op.in_block:
            self.builder.add(nv.RemoteStoreOp.of([*operands, self.math.value(op.in_block.data)]))
        else:
            op_type = vector.StoreOp if isinstance(op.value.type, VectorType) else memref.StoreOp
            self.builder.add(op_type.create(operands=operands))

    def _offset(self, op: loop.AccessOp) -> SSAValue:
        if len(op.at.data) != 1:
            raise FuserError(f"{op.name} needs a flat index: run flatten-indices first")
        return self.math.value(op.at.data[0])

    def _masked(self, mask: Sequence[Condition], emit: Callable[[], None]) -> None:
        if not (mask := self.kernel.facts.undecided(mask)):
            return emit()
        test = self.math.test(mask)
        self.builder.add(scf.IfOp.create(operands=[test], regions=[self._region(emit), Region()]))

    def _masked_value(
        self, mask: Sequence[Condition], emit: Callable[[], SSAValue], like: SSAValue
    ) -> SSAValue:
        if not (mask := self.kernel.facts.undecided(mask)):
            return emit()

        def zero() -> list[SSAValue]:
            scalar = self.builder.constant(0, dtype_of(like))
            if isinstance(like.type, VectorType):
                return [self.builder.op(vector.BroadcastOp, scalar, result=like.type)]
            return [scalar]

        test = self.math.test(mask)
        regions = [self._region(lambda: [emit()]), self._region(zero)]
        return self.builder.add(
            scf.IfOp.create(operands=[test], result_types=[like.type], regions=regions)
        ).results[0]


def _loops_to_unroll(kernel: Kernel) -> set[loop.ForOp]:
    """Those marked Unroll, and those that index registers, which have no run-time addresses."""
    chosen = {op for op in kernel.ops(loop.ForOp) if op.parallel_type is ParallelType.UNROLL}
    for access in (*kernel.ops(loop.LoadOp), *kernel.ops(loop.StoreOp)):
        if (
            memory_of(access.buffer) is MemoryType.LOCAL
            and lanes_of(access.buffer) <= _MAX_UNROLLED
        ):
            used = access.at.data[0].symbols if access.at.data else ()
            chosen.update(op for op in enclosing_loops(access) if op.counter.data in used)
    extents = {op: kernel.facts.simplify(op.below.data).constant for op in chosen}
    return {op for op, extent in extents.items() if extent is not None and extent <= _MAX_UNROLLED}


@dataclass(frozen=True)
class ConvertToGpuPass(ModulePass):
    """Compute the indices with arith, and express the kernels in gpu, scf, memref and vector."""

    name = "convert-to-gpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        converted: list[Operation] = []
        with consult_sizes(op) as sizes:
            for function in functions(op):
                if LAUNCH in function.attributes:
                    with blame(function):
                        converted.append(_Converter(Kernel(function, sizes, device_of(op))).run())
                    function.detach()
                    function.erase(safe_erase=False)
        if converted:
            properties = {"sym_name": StringAttr("kernels")}
            op.body.block.add_op(
                gpu.ModuleOp.create(properties=properties, regions=[Region(Block(converted))])
            )
