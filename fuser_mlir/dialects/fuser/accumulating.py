"""An accumulating op's elements depend on many of its operands', so it has loops of its own."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.domain_attr import decode
from fuser_mlir.dialects.fuser.tensor_op import TensorOp, combine_axes, stored_axis
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.dialects.syntax.attributes import Int, Word
from fuser_mlir.domain.axes.digits import digits, digits_below
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.root import RootDomain
from fuser_mlir.domain.axes.tensor_domain import TensorDomain
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.merges import MERGES
from fuser_mlir.domain.tables.op_table import COMBINERS, Combiner


class AccumulatingOp(TensorOp):
    """Such an op is always a stage: no element of its result can be computed on its own."""

    ARITY: ClassVar = None

    def lined_up_axes(self) -> list[Base]:
        """Returns the axes of the operands, which line up as in an elementwise op."""
        visible = [type_of(operand).visible for operand in self.operands]
        return [combine_axes(axes) for axes in zip(*visible, strict=True)]

    def check_ranks(self) -> None:
        if len({len(type_of(operand).visible) for operand in self.operands}) != 1:
            raise self.error("needs one or more operands of one rank")

    def _factored_root(self) -> RootDomain | None:
        return decode(self.domain.data, self.type.logical).root if self.domain else None


class CombiningOp(TensorOp):
    """Its results are the values of a combiner's state, and each has a type of its own."""

    @property
    def row(self) -> Combiner:
        combiner = self.properties["combiner"]
        if not isinstance(combiner, Word) or combiner.data not in COMBINERS:
            raise self.error(f"the combiner must be one of {', '.join(COMBINERS)}")
        return COMBINERS[combiner.data]

    def result_count(self) -> int:
        return self.row.width

    def infer_dtypes(self) -> Sequence[DType]:
        dtypes = [type_of(operand).dtype for operand in self.operands]
        return dtypes if len(dtypes) > 1 else dtypes * self.row.width

    def check_state(self, may_fold: bool) -> None:
        """The operands are the values of states or, if the op may fold them, single elements."""
        row, dtypes = self.row, [type_of(operand).dtype for operand in self.operands]
        if len(dtypes) != row.width and not (may_fold and row.folds_elements and len(dtypes) == 1):
            raise self.error(f"{row.name} takes {row.width} operands, one for each result")
        if row.has_position and dtypes.pop() not in (DType.I32, DType.I64):
            raise self.error("the positions must be i32 or i64")
        if len(set(dtypes)) != 1:
            raise self.error("the operands must have one element type")
        if dtypes[0].category not in row.categories:
            raise self.error(f"cannot {row.name} in {dtypes[0]}: cast the operand first")


class LineOp(AccumulatingOp):
    """Treats each line along `axis` as a whole, and gives a line of the same length."""

    axis = prop_def(Int)

    def check_operands(self) -> None:
        self.check_ranks()
        self.check_axis(self.axis.data, len(self.operand_type().visible))

    def infer_axes(self) -> Sequence[Base]:
        return [stored_axis(axis) for axis in self.lined_up_axes()]

    def digits(self, domain: TensorDomain) -> list[int] | None:
        """Returns the positions of the loops that run along a line, if they keep its order."""
        return digits(domain, domain.logical[self.axis.data])


@irdl_op_definition
class ScanOp(LineOp, CombiningOp):
    """Combines each state with all those before it along `axis`.

    With a `period`, it starts anew at each multiple of that many elements. The combiners are `add`,
    `mul`, `max`, `min`, `log_sum_exp`, `arg_max`, `arg_min` and `affine`, whose state `%a, %b`
    stands for `h -> a * h + b`. `segmented_add %x, %flags` and `segmented_mul` start anew at each
    flag that is not 0.

        scan add %x axis 0 (period 4096)
    """

    name = "fuser.scan"

    combiner = prop_def(Word)
    axis = prop_def(Int)  # again, so that it prints first
    period = opt_prop_def(Int)
    LEAD: ClassVar = "combiner"

    def check_operands(self) -> None:
        super().check_operands()
        if self.row.name not in MERGES:
            raise self.error(f"the combiner must be one of {', '.join(MERGES)}")
        self.check_state(may_fold=False)
        if self.period and (self.period.data < 2 or self.period.data.bit_count() != 1):
            raise self.error("the period must be a power of two, from 2 on")

    def digits(self, domain: TensorDomain) -> list[int] | None:
        if self.period is None:
            return super().digits(domain)
        return digits_below(self.period.data, domain, domain.logical[self.axis.data])


@irdl_op_definition
class SortOp(LineOp):
    """Sorts tuples of integers along `axis`, in rising order. The first operand counts most.

    With `keep`, only that many elements at the start of each line are defined. `bitonic` promises
    that each line first rises and then falls, and that its length is a power of two.

        sort %a, %b axis 0 (keep 8) (bitonic)
    """

    name = "fuser.sort"

    axis = prop_def(Int)  # again, so that it prints first
    keep = opt_prop_def(Int)
    bitonic = opt_prop_def(UnitAttr)

    def check_operands(self) -> None:
        super().check_operands()
        if not set(self.infer_dtypes()) <= {DType.I32, DType.I64}:
            raise self.error("sorts i32 and i64: for other types use fuser.argsort")
        if self.keep and (self.keep.data.bit_count() != 1 or self.keep.data < 1 or self.bitonic):
            raise self.error("keep is a power of two, and does not go with bitonic")

    def result_count(self) -> int:
        return len(self.operands)

    def infer_dtypes(self) -> Sequence[DType]:
        return [type_of(operand).dtype for operand in self.operands]
