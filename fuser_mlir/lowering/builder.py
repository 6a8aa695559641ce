"""Builds the ops of a kernel's body."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from xdsl.dialects import arith, builtin, memref
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.fuser.types import BUILTIN_TYPES
from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.axes.tensor_domain import MemoryType, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr, IntLike, expr
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.lowering.value_types import buffer_type, dtype_of, value_type

Op = TypeVar("Op", bound=Operation)


@lru_cache(maxsize=1024)
def _constant_attribute(spelling: str, dtype: DType) -> Attribute:
    value, element_type = convert_number(Literal(spelling).value, dtype), BUILTIN_TYPES[dtype]
    if isinstance(element_type, builtin.IntegerType):
        return IntegerAttr(int(value.real), element_type)
    assert isinstance(element_type, builtin.AnyFloat)
    return FloatAttr(float(value.real), element_type)


def alloca(dtype: DType, memory: MemoryType, size: int) -> memref.AllocaOp:
    return memref.AllocaOp.build(operands=[[], []], result_types=[buffer_type(dtype, memory, size)])


class Builder:
    """A builder appends ops to a block or, given `before`, inserts them ahead of that op."""

    def __init__(self, block: Block, before: Operation | None = None) -> None:
        self.block, self.before = block, before

    @staticmethod
    def ahead_of(op: Operation) -> Builder:
        assert op.parent is not None
        return Builder(op.parent, op)

    def add(self, op: Op) -> Op:
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        return op

    def op(
        self,
        op_type: type[Operation],
        *operands: SSAValue,
        result: Attribute | None = None,
        **properties: Attribute,
    ) -> SSAValue:
        """Adds an op with one result, which by default has the last operand's type."""
        types = [result or operands[-1].type]
        op = op_type.create(operands=operands, result_types=types, properties=properties)
        return self.add(op).results[0]

    def constant(self, value: Number, dtype: DType) -> SSAValue:
        if dtype.is_complex:
            parts = (self.constant(part, dtype.real) for part in (value.real, value.imag))
            return self.op(complex_dialect.CreateOp, *parts, result=BUILTIN_TYPES[dtype])
        if dtype.is_narrow_integer:
            bits = self.constant(convert_number(value, dtype), DType.I32)
            return self.op(arith.TruncIOp, bits, result=BUILTIN_TYPES[dtype])
        if dtype is DType.U64:  # arith has only signless constants
            bits = self.constant(value, DType.I64)
            return self.op(arith.BitcastOp, bits, result=BUILTIN_TYPES[dtype])
        attribute = _constant_attribute(Literal.spell(value), dtype)
        return self.op(arith.ConstantOp, result=BUILTIN_TYPES[dtype], value=attribute)

    def intrinsic(
        self, function: str, *arguments: SSAValue, dtype: DType | None = None
    ) -> SSAValue:
        result = arguments[-1].type if dtype is None else BUILTIN_TYPES[dtype]
        return self.add(nv.IntrinsicOp.of(arguments, [result], function=function)).result

    def index(self, value: Expr, dtype: DType = DType.I64) -> SSAValue:
        return self.add(loop.ValueOp.of((), [BUILTIN_TYPES[dtype]], index=value)).value

    def test(self, conditions: Sequence[Condition], likely: bool = False) -> SSAValue:
        op = loop.TestOp.of((), [builtin.i1], conditions=tuple(conditions), likely=likely)
        return self.add(op).value

    def load(
        self,
        buffer: SSAValue,
        at: Sequence[Expr],
        when: Sequence[Condition] = (),
        lanes: int = 1,
        written_in: str | None = None,
    ) -> SSAValue:
        types = [value_type(dtype_of(buffer), lanes)]
        mask = tuple(when) or None
        return self.add(
            loop.LoadOp.of([buffer], types, at=tuple(at), when=mask, written_in=written_in)
        ).value

    def store(
        self, value: SSAValue, buffer: SSAValue, at: Sequence[Expr], when: Sequence[Condition] = ()
    ) -> loop.StoreOp:
        return self.add(loop.StoreOp.of([value, buffer], at=tuple(at), when=tuple(when) or None))

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.block, self.before
        self.block, self.before = block, None
        yield
        self.block, self.before = outer

    @contextmanager
    def loop(
        self,
        counter: Expr,
        extent: IntLike,
        kind: ParallelType = ParallelType.SERIAL,
        start: IntLike = 0,
        skip: tuple[Expr, ...] | None = None,
    ) -> Iterator[None]:
        """Emits a loop around the body.

        A constant counter means one iteration, and emits no loop.
        """
        if counter.name is None:
            yield
            return
        body, word = Block(), None if kind is ParallelType.SERIAL else kind.value
        op = loop.ForOp.of(regions=[body], counter=counter.name, below=expr(extent), kind=word)
        self.add(op).update(start=None if start == 0 else expr(start), skip=skip)
        with self.inside(body):
            yield

    def branch(self, conditions: Sequence[Condition]) -> loop.IfOp:
        return self.add(loop.IfOp.of(regions=[Block(), Block()], conditions=tuple(conditions)))
