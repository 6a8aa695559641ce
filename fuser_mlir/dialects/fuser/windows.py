"""These ops slide windows over a tensor, and combine the elements in each window."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.tensor_op import Requirement, TensorOp, combine_axes, sized_axis
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.dialects.syntax.attributes import Indices, Ints, Word
from fuser_mlir.domain.axes.iter_domain import Base, IterDomain
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.axes.window import Unfold, Window
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import minimum, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import COMBINERS

MAX_TAPS = 128
"""A `fuser.reduce_taps` combines at most this many elements, since its code is unrolled."""


@irdl_op_definition
class UnfoldOp(TensorOp):
    """Slides a window along each of `axes`, which then count the window's positions.

    The result gains a last axis for the taps of each window. A tap outside the first operand gives
    the second, which has rank 0. Without a second operand it gives the nearest element. At position
    `p`, tap `k` reads the index `(p * stride + offset) floordiv divisor + k * dilation`.

        unfold %x, %fill axes [1] length [N] taps [3] (stride [2]) (offset [-1]) (dilation [1])
            (divisor [1])
    """

    name = "fuser.unfold"

    axes = prop_def(Ints)
    length = prop_def(Indices)
    taps = prop_def(Indices)
    stride = opt_prop_def(Indices)
    offset = opt_prop_def(Indices)
    dilation = opt_prop_def(Indices)
    divisor = opt_prop_def(Indices)
    ARITY: ClassVar = None

    @classmethod
    def over(cls, operands: Sequence[SSAValue], windows: Mapping[int, Window]) -> Self:
        """Builds the op from a window for each axis. It leaves out what has its default."""
        columns: dict[str, Any] = dict(
            zip(Window._fields, zip(*windows.values(), strict=True), strict=True)
        )
        for name in ("stride", "offset", "dilation", "divisor"):
            if all(value == Window._field_defaults[name] for value in columns[name]):
                del columns[name]
        return cls.make(operands, type_of(operands[0]).dtype, axes=tuple(windows), **columns)

    def _columns(self) -> dict[str, Indices]:
        columns = {name: self.properties.get(name) for name in Window._fields}
        return {name: column for name, column in columns.items() if isinstance(column, Indices)}

    @property
    def windows(self) -> dict[int, Window]:
        columns = self._columns().items()
        return {
            axis: Window(**{name: column.data[row] for name, column in columns})
            for row, axis in enumerate(self.axes.data)
        }

    def check_operands(self) -> None:
        if len(self.operands) not in (1, 2):
            raise self.error("takes a tensor, and perhaps a fill value")
        source, axes = self.operand_type(), self.axes.data
        for fill in map(type_of, self.operands[1:]):
            if fill.visible or fill.dtype is not source.dtype:
                raise self.error("the fill value must have rank 0 and the tensor's element type")
        for axis in axes:
            self.check_axis(axis, len(source.visible))
        if len(set(axes)) != len(axes):
            raise self.error(f"{list(axes)} names an axis twice")
        for name, column in self._columns().items():
            if len(column.data) != len(axes):
                raise self.error(f"{name} needs one entry for each of the {len(axes)} axes")

    def infer_axes(self) -> Sequence[Base]:
        windows = self.windows
        kept = (
            sized_axis(windows[dim].length) if dim in windows else axis
            for dim, axis in enumerate(self.operand_type().visible)
        )
        return [*kept, *(sized_axis(window.taps) for window in windows.values())]

    def root(self, operand: int) -> RootDomain:
        if operand:
            return super().root(operand)
        axes = root_axes(self.operand_type().shape)
        logical: list[IterDomain] = list(axes)
        for dim, window in self.windows.items():
            logical[dim], taps = Unfold(axes[dim], window, False).parts
            logical.append(taps)
        return RootDomain(axes, tuple(logical))

    def requirements(self) -> Iterator[Requirement]:
        for dim, window in self.windows.items():
            for name, least in _LEAST.items():
                problem = f"axis {dim}: the window's {name} must be at least {least}"
                yield Requirement(at_most(least, getattr(window, name)), problem)
            if len(self.operands) == 1:
                needed = minimum(window.length, window.taps, 1)
                problem = f"axis {dim} is empty, so it has no nearest element"
                yield Requirement(at_most(needed, self.operand_type().shape[dim]), problem)


_LEAST = {"length": 0, "taps": 0, "stride": 0, "dilation": 1, "divisor": 1}


@irdl_op_definition
class ReduceTapsOp(TensorOp):
    """Combines the few elements along `axes` in row-major order, and removes those axes.

    Unlike `fuser.reduce`, it owns no loops: like an elementwise op, it is computed wherever its
    result is needed. Given two operands, `add` sums their products with fused multiply-adds. It
    combines at most 128 elements, by `add`, `mul`, `max` or `min`.

        reduce_taps add %x, %weights axes [2]
    """

    name = "fuser.reduce_taps"

    combiner = prop_def(Word)
    axes = prop_def(Ints)
    LEAD: ClassVar = "combiner"
    ARITY: ClassVar = None
    ROWS: ClassVar = {"add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}
    """This maps each combiner to its row of the op table."""

    def _lined_up(self) -> list[Base]:
        operands = (type_of(operand).visible for operand in self.operands)
        return [combine_axes(axes) for axes in zip(*operands, strict=True)]

    @property
    def taps(self) -> dict[int, int]:
        """This maps each of `axes` to its size."""
        lined_up = self._lined_up()
        return {dim: lined_up[dim].size.offset for dim in self.axes.data}

    def check_operands(self) -> None:
        if (combiner := self.combiner.data) not in self.ROWS:
            raise self.error(f"the combiner must be one of {', '.join(self.ROWS)}")
        kinds = {(len(type_of(v).visible), type_of(v).dtype) for v in self.operands}
        if len(kinds) != 1:
            raise self.error("needs operands of one rank and element type")
        ((rank, dtype),) = kinds
        contracts = combiner == "add" and dtype in (DType.F32, DType.F64)
        if len(self.operands) > (2 if contracts else 1):
            raise self.error("takes one tensor, or two of f32 or f64 whose products it adds")
        if dtype.category not in COMBINERS[combiner].categories or dtype.is_reduced_float:
            raise self.error(f"cannot {combiner} in {dtype}: cast the operand first")
        for axis in self.axes.data:
            self.check_axis(axis, rank)
        if list(self.axes.data) != sorted(set(self.axes.data)):
            raise self.error(f"the axes {list(self.axes.data)} must be in rising order")
        count = product(self._lined_up()[dim].size for dim in self.axes.data)
        if not 1 <= (count.constant or 0) <= MAX_TAPS:
            raise self.error(f"combines from 1 to {MAX_TAPS} elements, not {count}")

    def infer_axes(self) -> Sequence[Base]:
        return [axis for dim, axis in enumerate(self._lined_up()) if dim not in self.axes.data]

    def root(self, operand: int) -> RootDomain:
        axes = root_axes([axis.size for axis in self._lined_up()])
        return RootDomain(axes, tuple(a for a in axes if a.position not in self.axes.data))
