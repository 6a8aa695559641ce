"""The caller's framework computes these ops, which are the matrix products."""

from collections.abc import Hashable, Iterator, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def

from fuser_mlir.dialects.fuser.standalone import StandaloneOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement, combine_axes, stored_axis
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.tables.dtypes import Category


class LibraryOp(StandaloneOp):
    """Calls the library function with the op's name. The operands must be in memory."""

    @property
    def function(self) -> str:
        return self.name.removeprefix("fuser.")

    @property
    def output(self) -> int:
        """This says which of the function's outputs the result is."""
        return 0

    @property
    def options(self) -> tuple[str, ...]:
        return ()

    @property
    def call(self) -> Hashable:
        """This key is equal for the ops that one call serves."""
        return self.function, self.options, tuple(self.operands)


class LibraryProductOp(LibraryOp):
    """Computes a sum of products. The result type's last axis is the contracted one, and `red`.

    With `approx`, an op in the same kernel that widens the result may get it unrounded. With
    `tf32`, a kernel may round f32 operands to TF32. With `generated`, the library is ruled out,
    and with `called`, a kernel is. With `chained`, its kernel may compute an operand from other
    products, and skip the terms that a mask hides.
    """

    approx = opt_prop_def(UnitAttr)
    tf32 = opt_prop_def(UnitAttr)
    generated = opt_prop_def(UnitAttr)
    called = opt_prop_def(UnitAttr)
    chained = opt_prop_def(UnitAttr)

    @property
    def call(self) -> Hashable:
        """A product has one result, and a copy of it is made in order to be computed again."""
        return self

    def places(self, operand: int) -> list[int]:
        """Returns, for each axis of an operand, the result's logical axis that it lines up with."""
        raise NotImplementedError

    def _rank(self, operand: int) -> int:
        return len(self.operand_type(operand).visible)

    def check_operands(self) -> None:
        dtypes = [type_of(operand).dtype for operand in self.operands]
        if len(set(dtypes)) != 1:
            raise self.error(f"the operands must have one type, not {list(map(str, dtypes))}")
        if dtypes[0].category < Category.FLOAT or dtypes[0].itemsize < 2:
            raise self.error(f"is not defined for {dtypes[0]}: cast the operands first")
        if not all(map(self._rank, range(len(self.operands)))):
            raise self.error("an operand has rank 0")

    def infer_axes(self) -> Sequence[Base]:
        lined_up: dict[int, list[Base]] = {}
        for position, operand in enumerate(self.operands[:2]):
            for place, axis in zip(self.places(position), type_of(operand).visible, strict=True):
                lined_up.setdefault(place, []).append(axis)
        *kept, contracted = (combine_axes(lined_up[place]) for place in sorted(lined_up))
        return [*map(stored_axis, kept), Base(0, contracted.size, IterType.REDUCTION)]

    def root(self, operand: int) -> RootDomain:
        logical, places = self.type.logical, self.places(operand)
        axes = root_axes([logical[place].size for place in places])
        by_place = dict(zip(places, axes, strict=True))
        return RootDomain(axes, tuple(by_place.get(place) for place in range(len(logical))))

    def requirements(self) -> Iterator[Requirement]:
        last = len(self.type.logical) - 1
        first, second = (self.operand_type(i).shape[self.places(i).index(last)] for i in (0, 1))
        yield Requirement(equal(first, second), "the contracted sizes differ")
        yield from super().requirements()


@irdl_op_definition
class MatmulOp(LibraryProductOp):
    """Multiplies `[..., M, K]` by `[..., K, N]`.

    An operand of rank 1 is `[K]`, and batch axes broadcast. The result is rounded to the operands'
    type, and the last axis of its type is the contracted one, as `red`. `generated` rules out the
    library, and `called` rules out a kernel. `chained` lets a kernel compute an operand from other
    products.

        matmul %a, %b (approx) (tf32) (generated) (called) (chained)
    """

    name = "fuser.matmul"

    ARITY: ClassVar = 2

    def places(self, operand: int) -> list[int]:
        left, right = self._rank(0), self._rank(1)
        batch = max(left, right, 2) - 2
        contracted = batch + (left > 1) + (right > 1)
        if (rank := self._rank(operand)) == 1:
            return [contracted]
        matrix = [contracted, contracted - 1] if operand else [batch, contracted]
        return [*range(batch - (rank - 2), batch), *matrix]


@irdl_op_definition
class LinearOp(LibraryProductOp):
    """Multiplies `[M..., K]` by a transposed weight `[N..., K]`, and adds any bias `[N...]`.

    The result's type and the flags are as in `fuser.matmul`.

        linear %x, %weight, %bias (approx) (tf32) (generated) (called) (chained)
    """

    name = "fuser.linear"

    ARITY: ClassVar = None

    def check_operands(self) -> None:
        if len(self.operands) not in (2, 3):
            raise self.error("takes an input, a weight and, optionally, a bias")
        super().check_operands()
        if self._rank(1) < 2:
            raise self.error("the weight must have rank 2 or more")
        if len(self.operands) == 3 and self._rank(2) != self._rank(1) - 1:
            raise self.error(f"the bias must have rank {self._rank(1) - 1}, not {self._rank(2)}")

    def places(self, operand: int) -> list[int]:
        rows = self._rank(0) - 1
        contracted = rows + self._rank(1) - 1
        kept = range(rows, contracted) if operand else range(rows)
        return [*kept] if operand == 2 else [*kept, contracted]
