"""Defines what all tensor ops have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.ir import Attribute, OpResult, SSAValue
from xdsl.irdl import opt_prop_def, traits_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure

from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
from fuser_mlir.dialects.fuser.types import Axes, TensorType, ValueType, type_of
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp
from fuser_mlir.domain.axes.iter_domain import Base, IterType, broadcast_axis, combined_type
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.symbolic.conditions import Condition, equal
from fuser_mlir.domain.symbolic.expr import Expr, maximum
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError


class Requirement(NamedTuple):
    """Sizes must satisfy a requirement. If they are not constants, it is checked at run time."""

    condition: Condition
    problem: str


class TensorOp(KeywordOp):
    """The results of a tensor op all have the same axes, and share one schedule."""

    inputs = var_operand_def()
    outputs = var_result_def(TensorType)
    domain = opt_prop_def(DomainAttr)
    traits = traits_def(Pure())

    TRAILER: ClassVar = "domain"
    ARITY: ClassVar[int | None] = 1

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue],
        dtype: DType | None = None,
        logical: Sequence[Base] = (),
        results: int = 1,
        **values: Any,
    ) -> Self:
        """Builds the op and infers its type. `logical` is for ops whose type says what they do."""
        provisional = TensorType.of(list(logical), dtype or type_of(operands[-1]).dtype)
        op = cls.of(operands, [provisional] * results, **values)
        try:
            op.check_operands()
            axes = op.infer_axes()
            for result, inferred_dtype in zip(op.results, op.infer_dtypes(), strict=True):
                if (inferred := TensorType.of(axes, inferred_dtype)) != provisional:
                    Rewriter.replace_value_with_new_type(result, inferred)
            op.check_sizes()
        except FuserError:
            op.erase()  # or its operands would keep it as a user
            raise
        return op

    @classmethod
    def parse_result_types(cls, parser: Parser, operands: Sequence[SSAValue]) -> list[Attribute]:
        start, types = parser.pos, super().parse_result_types(parser, operands)
        if not types or not all(isinstance(result_type, TensorType) for result_type in types):
            parser.raise_error(f"{cls.name} expects a type like `: !fuser.tv<[M, 8], f32>`", start)
        return types

    @property
    def result(self) -> OpResult:
        return self.results[0]

    @property
    def type(self) -> ValueType:
        return type_of(self.results[0])

    @property
    def dtypes(self) -> list[DType]:
        return [type_of(result).dtype for result in self.results]

    def operand_type(self, position: int = 0) -> ValueType:
        return type_of(self.operands[position])

    def check_operands(self) -> None:
        """Raises unless the operands and the parameters fit together, sizes aside."""

    def infer_axes(self) -> Sequence[Base]:
        """Returns the result's logical axes, as the operands and the parameters determine them."""
        return self.operand_type().visible

    def infer_dtype(self) -> DType:
        return self.operand_type().dtype

    def infer_dtypes(self) -> Sequence[DType]:
        """Returns the element type of each result."""
        return [self.infer_dtype()] * self.result_count()

    def result_count(self) -> int:
        return 1

    def root(self, operand: int) -> RootDomain:
        """Derives the result's axes from those of an operand. By default they line up."""
        logical = self.type.logical
        if not self.operand_type(operand).visible:
            return RootDomain((), (None,) * len(logical))
        axes = root_axes([axis.size for axis in logical])
        return RootDomain(axes, axes)

    def requirements(self) -> Iterator[Requirement]:
        """By default, an operand's axes have the sizes of their root axes, or stretch to them."""
        for position, operand in enumerate(self.operands):
            pairs = zip(type_of(operand).visible, self.root(position).axes, strict=True)
            for dim, (axis, root) in enumerate(pairs):
                if not may_stretch(axis) and axis.size != root.size:
                    problem = f"the sizes along axis {dim} differ"
                    yield Requirement(equal(axis.size, root.size), problem)

    def check_sizes(self) -> None:
        for condition, problem in self.requirements():
            if condition.constant is False:
                shapes = " and ".join(str(list(type_of(v).shape)) for v in self.operands)
                raise self.error(problem + (f" (the operands are {shapes})" if shapes else ""))

    def verify_(self) -> None:
        if self.ARITY is not None and len(self.operands) != self.ARITY:
            raise self.error(f"takes {self.ARITY} operands, not {len(self.operands)}")
        axes = {type_of(result).logical for result in self.results}
        if len(self.results) != self.result_count() or len(axes) != 1:
            raise self.error(f"must have {self.result_count()} result(s), with the same axes")
        self.check_operands()
        for result, dtype in zip(self.results, self.infer_dtypes(), strict=True):
            inferred, declared = TensorType.of(list(self.infer_axes()), dtype), type_of(result)
            if not (
                len(inferred.logical) == len(declared.logical)
                and dtype is declared.dtype
                and all(map(_admits, inferred.logical, declared.logical))
            ):
                raise self.error(f"gives {inferred}, not {declared}")
        self.check_sizes()

    def error(self, problem: str) -> FuserError:
        return FuserError(f"{self.name}: {problem}")

    def check_axis(self, axis: int, rank: int) -> None:
        if not 0 <= axis < rank:
            raise self.error(f"axis {axis} is out of range for rank {rank}")


def may_stretch(axis: Base) -> bool:
    """Returns whether an axis is, or may turn out to be, a plain broadcast."""
    return axis.kind is IterType.SYMBOLIC or axis.stretches


def sized_axis(size: Expr) -> Base:
    """Returns a new axis: a broadcast if its size is 1, and symbolic while that is unknown."""
    if size == 1:
        return broadcast_axis(0)
    return Base(0, size, IterType.SYMBOLIC if size.constant is None else IterType.ITERATION)


def stored_axis(axis: Base) -> Base:
    """Returns the axis with a place in memory for each index, which an expanded one lacks."""
    return sized_axis(axis.size) if axis.is_broadcast else axis


def sized_axes(sizes: Sequence[Expr]) -> Axes:
    return tuple(sized_axis(size).at(position) for position, size in enumerate(sizes))


def combine_axes(axes: Sequence[Base]) -> Base:
    """Returns the axis that several lined-up axes give in an elementwise op."""
    kind = combined_type(axis.kind for axis in axes)
    if kind is IterType.SYMBOLIC:
        extent = None
        for size in dict.fromkeys(axis.size for axis in axes if axis.size != 1):
            extent = size if extent is None else maximum(extent, size)
        return Base(0, 1 if extent is None else extent, kind)
    candidates = [axis for axis in axes if axis.kind is kind and not may_stretch(axis)] or axes
    return min(candidates, key=lambda axis: axis.size.constant is None)


def _admits(inferred: Base, declared: Base) -> bool:
    """A type may settle a symbolic axis, and may name an extent that is only known to be equal."""
    if (inferred.size - declared.size).constant and inferred.kind is not IterType.SYMBOLIC:
        return False
    if inferred.kind is IterType.SYMBOLIC or inferred.size == 1:
        return declared.is_reduction == inferred.is_reduction
    if inferred.expanded is not None and declared.kind is IterType.ITERATION:
        return True  # the result holds the repeated elements one by one
    return inferred.kind is declared.kind or declared.size == 0
