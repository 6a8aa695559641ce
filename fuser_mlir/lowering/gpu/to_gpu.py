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
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import LAUNCH, RESIDENT_BLOCKS, consult_sizes, device_of, functions
from fuser_mlir.dialects.syntax.attributes import Bindings, Int, Words
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, MemoryType
from fuser_mlir.domain.symbolic.conditions import Condition, equal, less
from fuser_mlir.domain.symbolic.expr import ONE, Expr, expr, maximum, minimum, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.gpu.hardware_ids import hardware_id
from fuser_mlir.lowering.gpu.index_math import INDEX, IndexMath
from fuser_mlir.lowering.gpu.index_width import index_bits
from fuser_mlir.lowering.gpu.roles import lay_out_roles
from fuser_mlir.lowering.gpu.shared_memory import SharedMemory
from fuser_mlir.lowering.gpu.subset import INDEX_BITS, SHARED_BYTES, SIZE_PARAMETERS, UNROLL
from fuser_mlir.lowering.gpu.unrolling import loops_to_unroll
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.passes.specialize_warps import FIRST_TEAM_BARRIER
from fuser_mlir.lowering.scalar.scalar_math import Math
from fuser_mlir.lowering.value_types import dtype_of, memory_of


class _Converter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.entry = Block(arg_types=[argument.type for argument in kernel.function.args])
        self.builder = Builder(self.entry)
        self.math = IndexMath(kernel.facts, self.entry, self._free_symbol)
        self.size_names: list[str] = []
        self.shared = SharedMemory(kernel.device)
        self.unrolled = loops_to_unroll(kernel)
        self.by_warpgroup = bool(ops_within(kernel.body, (nv.WgmmaOp, loop.RolesOp)))
        self.team: Expr | None = None
        """This is the number of the team whose ops are being converted, if there are roles."""

    def run(self) -> gpu.FuncOp:
        function = self.kernel.function
        for old, new in zip(function.args, self.entry.args, strict=True):
            new.name_hint = old.name_hint
            old.replace_all_uses_with(new)
        self._convert_block(self.kernel.body)
        self.shared.lay_out()
        result = gpu.FuncOp(
            function.sym_name.data, (self.entry.arg_types, ()), Region(self.entry), True
        )
        result.location = function.location
        result.attributes |= function.attributes | {
            SIZE_PARAMETERS: Words(tuple(self.size_names)),
            INDEX_BITS: Int(index_bits(self.math.computed, self.kernel)),
            SHARED_BYTES: Int(self.shared.size),
        }
        return result

    def _free_symbol(self, name: str) -> SSAValue:
        """Hardware ids are read once, at the entry. Any other symbol becomes an argument."""
        kind = next((k for k, known in loop.HARDWARE_IDS.items() if known.text == name), None)
        if kind is None:
            self.size_names.append(name)
            return self.entry.insert_arg(INDEX, len(self.entry.args))
        return hardware_id(kind, self.kernel, Builder(self.entry), self.math, self.by_warpgroup)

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
            case loop.RolesOp():
                self._convert_roles(op)
            case gpu.BarrierOp() if self.team is not None:
                number = math.value(self.team + FIRST_TEAM_BARRIER)
                build.add(nv.NamedBarrierOp.of([number], threads=self.kernel.threads))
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
                return Builder(self.entry).add(self.shared.place(op)).results
            case ReturnOp():
                build.add(gpu.ReturnOp.create())
            case _ if op.dialect_name() == "loop":
                raise FuserError(f"{op.name} must be lowered before convert-to-gpu")
            case _:
                return None
        return []

    def _convert_loop(self, op: loop.ForOp) -> None:
        bounds = [self.math.value(bound) for bound in (op.first, op.below.data - op.skipped, ONE)]
        body = Block(arg_types=[INDEX])

        def fill() -> None:
            counter = body.args[0]
            if op.skip:
                step = self.kernel.new_symbol("step", op.below.data)
                self.math.define(step.text, counter)
                is_past = minimum(maximum(step + 1 - op.skip.data[0], 0), 1)
                counter = self.math.value(step + op.skipped * is_past)
            self.math.define(op.counter.data, counter)
            self._convert_block(op.body)

        attributes = {UNROLL: UnitAttr()} if op in self.unrolled else {}
        self.builder.add(
            scf.ForOp.create(
                operands=bounds, regions=[self._region(fill, body)], attributes=attributes
            )
        )

    def _convert_roles(self, op: loop.RolesOp) -> None:
        kernel, math, attributes = self.kernel, self.math, self.kernel.function.attributes
        resident = attributes.setdefault(RESIDENT_BLOCKS, Int(1))
        assert isinstance(resident, Int)
        layout = lay_out_roles(kernel, op.teams.data, resident.data)
        launched = {**kernel.geometry, layout.axis: expr(layout.extent)}
        attributes[LAUNCH] = Bindings(tuple((kind.value, n) for kind, n in launched.items()))
        own = loop.HARDWARE_IDS[layout.axis]
        place = kernel.new_symbol("role", layout.extent)
        math.define(place.text, self._free_symbol(own.text))

        def claim_registers(is_worker: bool) -> None:
            if layout.registers:
                count = layout.registers[not is_worker]
                self.builder.add(nv.SetRegistersOp.of(count=count, grow=is_worker))

        def work() -> None:
            claim_registers(is_worker=True)
            math.define(own.text, math.value(place % layout.per_team))
            math.define(op.team.data, math.value(place // layout.per_team))
            self.team = symbol(op.team.data)
            self._convert_block(op.workers.block)
            self.team = None

        def produce() -> None:
            claim_registers(is_worker=False)
            others = (loop.HARDWARE_IDS[kind] for kind in THREAD_TYPES if kind is not layout.axis)
            first = [equal(place, layout.workers), *(equal(other, 0) for other in others)]
            self._masked(first, lambda: self._convert_block(op.producer.block))

        test = math.test([less(place, layout.workers)])
        regions = [self._region(work), self._region(produce)]
        self.builder.add(scf.IfOp.create(operands=[test], regions=regions))

    def _bind(self, op: loop.BindOp) -> None:
        value = op.value
        if dtype_of(value).is_narrow_integer:
            value = Math(self.builder).cast(value, DType.I32)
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
        if op.combine:
            self.builder.add(nv.ATOMIC_OPS[op.combine.data].of(operands))
        elif op.in_block:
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
