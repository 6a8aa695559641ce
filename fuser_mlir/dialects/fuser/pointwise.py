"""These ops compute each element from the elements at the same coordinates, or from none."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.tensor_op import Requirement, TensorOp, combine_axes, sized_axes
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.dialects.syntax.attributes import Index, Literal, Word
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.tables.dtypes import Category, DType
from fuser_mlir.domain.tables.op_table import ELEMENTWISE, Elementwise


class ElementwiseOp(TensorOp):
    """Applies a row of the op table. Operands have one rank, or rank 0."""

    approx = opt_prop_def(UnitAttr)
    """Allows the hardware's approximations."""

    ROW: ClassVar[Elementwise]

    def check_operands(self) -> None:
        dtypes = [type_of(operand).dtype for operand in self.operands]
        if self.ROW.name == "where" and dtypes.pop(0) is not DType.BOOL:
            raise self.error("the condition must be a bool")
        if len(set(dtypes)) > 1:
            raise self.error(f"the operands must have one type, not {list(map(str, dtypes))}")
        if dtypes[0].category not in self.ROW.categories:
            raise self.error(f"is not defined for {dtypes[0]}")
        ranks = {len(type_of(operand).visible) for operand in self.operands} - {0}
        if len(ranks) > 1:
            raise self.error(f"the operands must have one rank, or rank 0, not {sorted(ranks)}")

    def infer_axes(self) -> Sequence[Base]:
        ranked = [axes for operand in self.operands if (axes := type_of(operand).visible)]
        return [combine_axes(lined_up) for lined_up in zip(*ranked, strict=True)]

    def infer_dtype(self) -> DType:
        return self.ROW.result_dtype(self.operand_type(-1).dtype)


def _define(row: Elementwise) -> type[ElementwiseOp]:
    namespace = {"name": f"fuser.{row.name}", "ROW": row, "ARITY": row.arity}
    namespace["__annotations__"] = {"ROW": ClassVar, "ARITY": ClassVar}
    class_name = row.name.title().replace("_", "") + "Op"
    return irdl_op_definition(type(class_name, (ElementwiseOp,), namespace))


ELEMENTWISE_OPS = {name: _define(row) for name, row in ELEMENTWISE.items()}


@irdl_op_definition
class CastOp(TensorOp):
    """Converts to the result's element type, rounding once to nearest even.

    With `approx`, a cast back in a product's kernel may give the operand itself.

        cast %x (approx)
    """

    name = "fuser.cast"

    approx = opt_prop_def(UnitAttr)
    """In a product's kernel, a cast back to the operand's type may then give the operand itself."""

    def infer_dtype(self) -> DType:
        return self.type.dtype


_SAME_BITS = (
    {DType.F32, DType.I32},
    {DType.F64, DType.I64},
    {DType.F4E2M1, DType.U8},
    {DType.F4E2M1X2, DType.U8},
)


@irdl_op_definition
class BitcastOp(TensorOp):
    """Reads the bits of each element as the result's element type, which has as many.

    A 4-bit float is the low half of a `ui8`. The high half is ignored, or becomes 0. It converts
    between `f32` and `i32`, `f64` and `i64`, and `f4E2M1FN` or `f4E2M1FNx2` and `ui8`.

        bitcast %x
    """

    name = "fuser.bitcast"

    def check_operands(self) -> None:
        pair = {self.operand_type().dtype, self.type.dtype}
        if pair not in _SAME_BITS:
            raise self.error(
                "goes between f32 and i32, between f64 and i64, or between ui8 and 4-bit floats"
            )

    def infer_dtype(self) -> DType:
        return self.type.dtype


@irdl_op_definition
class CopyOp(TensorOp):
    """Puts the same values in a tensor with a layout and a schedule of its own.

    copy %x
    """

    name = "fuser.copy"


@irdl_op_definition
class SegmentSetOp(TensorOp):
    """Makes a copy whose consumers run in a later kernel, unless there is a manual schedule.

    segment_set %x
    """

    name = "fuser.segment_set"


class FactoryOp(TensorOp):
    """The result type alone says what such an op makes."""

    ARITY: ClassVar = 0

    def infer_axes(self) -> Sequence[Base]:
        return sized_axes(self.type.shape)

    def infer_dtype(self) -> DType:
        return self.type.dtype

    def requirements(self) -> Iterator[Requirement]:
        for dim, size in enumerate(self.type.shape):
            yield Requirement(at_most(0, size), f"the size of axis {dim} is negative")


@irdl_op_definition
class ConstantOp(FactoryOp):
    """Gives a number of rank 0. A complex one is written `(1.0, 2.0)`.

    constant 0.5
    """

    name = "fuser.constant"

    value = prop_def(Literal)
    LEAD: ClassVar = "value"

    def infer_axes(self) -> Sequence[Base]:
        return ()

    def check_operands(self) -> None:
        value, dtype = self.value.value, self.type.dtype
        if dtype.category is Category.INTEGER:
            fits = isinstance(value, int) and dtype.lowest <= value <= dtype.highest
        elif dtype is DType.BOOL:
            fits = isinstance(value, bool)
        elif isinstance(value, int):
            fits = abs(value) < 1 << 1023
        else:
            fits = isinstance(value, float) or dtype.is_complex
        if not fits:
            raise self.error(f"{self.value.data} is not a value of type {dtype}")


@irdl_op_definition
class SizeOp(FactoryOp):
    """Gives the value of a symbolic integer, as an i64 of rank 0.

    size N
    """

    name = "fuser.size"

    value = prop_def(Index)
    LEAD: ClassVar = "value"

    def infer_axes(self) -> Sequence[Base]:
        return ()

    def infer_dtype(self) -> DType:
        return DType.I64


@irdl_op_definition
class NameSizeOp(TensorOp):
    """Lets a symbol stand for an i64 of rank 0 that is computed from scalars alone.

    The host works it out before anything else, so that sizes can depend on any scalar math.

        name_size n %value
    """

    name = "fuser.name_size"

    symbol = prop_def(Word)
    LEAD: ClassVar = "symbol"

    def check_operands(self) -> None:
        if self.operand_type().visible or self.operand_type().dtype is not DType.I64:
            raise self.error("the operand must be an i64 of rank 0")


@irdl_op_definition
class IotaOp(FactoryOp):
    """Counts 0, 1, 2, ... as i64.

    iota
    """

    name = "fuser.iota"

    def check_operands(self) -> None:
        if len(self.type.logical) != 1:
            raise self.error("the result must have rank 1")

    def infer_dtype(self) -> DType:
        return DType.I64


@irdl_op_definition
class FullOp(FactoryOp):
    """Fills a tensor with its operand, which has rank 0.

    full %value
    """

    name = "fuser.full"

    ARITY: ClassVar = 1

    def check_operands(self) -> None:
        if self.operand_type().visible:
            raise self.error("the fill value must have rank 0")

    def infer_dtype(self) -> DType:
        return self.operand_type().dtype
