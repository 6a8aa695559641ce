"""Defines the contraction, which is a matrix product that a kernel computes itself."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.accumulating import AccumulatingOp
from fuser_mlir.dialects.fuser.library import LibraryProductOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement, combine_axes, stored_axis
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.dialects.syntax.attributes import Ints
from fuser_mlir.domain.axes.iter_domain import AxisMap, Base, IterType, substitution
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.tables.dtypes import Category, DType


def sum_type(operand: DType) -> DType:
    """Returns the type in which products of this type are summed."""
    return DType.I32 if operand.is_narrow_integer else operand.for_math


@irdl_op_definition
class ContractOp(AccumulatingOp):
    """Sums the products of two operands along the `red` axes of the result type.

    `left` and `right` list, for each axis of an operand, the result's axis that it lines up with.
    After an rfactor they refer to the root axes. With `tf32`, f32 operands may be rounded to TF32.
    `chained` is as in `fuser.matmul`. The sums are in f32, i32 or the operands' wider type.

        contract %a, %b left [0, 2] right [1, 2] (tf32) (chained)
    """

    name = "fuser.contract"

    left = prop_def(Ints)
    right = prop_def(Ints)
    tf32 = opt_prop_def(UnitAttr)
    chained = opt_prop_def(UnitAttr)
    ARITY: ClassVar = 2

    def places(self, operand: int) -> tuple[int, ...]:
        return (self.right if operand else self.left).data

    def check_operands(self) -> None:
        dtypes = [type_of(operand).dtype for operand in self.operands]
        if Category.BOOL in (d.category for d in dtypes) or len(set(map(sum_type, dtypes))) != 1:
            raise self.error(f"cannot multiply {dtypes[0]} by {dtypes[1]}: cast the operands first")
        everything = set(range(len(self._product_root().axes)))
        for position in (0, 1):
            places, rank = self.places(position), len(self.operand_type(position).visible)
            if not len(places) == len(everything.intersection(places)) == rank:
                raise self.error(f"{list(places)} does not place the axes of operand {position}")
        if missing := everything.difference(self.left.data, self.right.data):
            raise self.error(f"no operand has axis {min(missing)} of the result")
        if not self.type.reduced:
            raise self.error("the result type has no `red` axis")

    def infer_dtype(self) -> DType:
        return sum_type(self.operand_type().dtype)

    def infer_axes(self) -> Sequence[Base]:
        if self._factored_root():
            return self.type.logical
        lined_up: list[list[Base]] = [[] for _ in self.type.logical]
        for position, operand in enumerate(self.operands):
            for place, axis in zip(self.places(position), type_of(operand).visible, strict=True):
                lined_up[place].append(axis)
        return [
            Base(0, axis.size, IterType.REDUCTION) if declared.is_reduction else stored_axis(axis)
            for axis, declared in zip(map(combine_axes, lined_up), self.type.logical, strict=True)
        ]

    def root(self, operand: int) -> RootDomain:
        whole = self._product_root()
        placed = [whole.axes[place] for place in self.places(operand)]
        axes = root_axes([axis.size for axis in placed])
        own: AxisMap = {**dict.fromkeys(whole.axes), **dict(zip(placed, axes, strict=True))}
        rebuild = substitution(own)
        return RootDomain(axes, tuple(term and rebuild(term) for term in whole.logical))

    def requirements(self) -> Iterator[Requirement]:
        return (
            Requirement(c, "the sizes of the operands differ") for c, _ in super().requirements()
        )

    def _product_root(self) -> RootDomain:
        axes = root_axes([axis.size for axis in self.type.logical])
        return self._factored_root() or RootDomain(axes, axes)


ProductOp = LibraryProductOp | ContractOp
