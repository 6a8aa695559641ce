"""Scaled dot-product attention and its gradients are library calls, unless they are expanded.

A call has outputs of several shapes, so each is an op of its own, which `part` names. Ops with the
same operands share one call. A `scale` that is NaN stands for the default, 1 / sqrt(E).
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.irdl import irdl_op_definition, prop_def

from fuser_mlir.dialects.fuser.library import LibraryOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement, may_stretch, sized_axes, stored_axis
from fuser_mlir.dialects.syntax.attributes import Word
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.expr import Expr, expr
from fuser_mlir.domain.tables.dtypes import DType

_AXES = {
    "query": "*LE",
    "key": "*SE",
    "value": "*SV",
    "bias": "*LS",
    "output": "*LV",
    "grad_output": "*LV",
    "logsumexp": "*L",
    "seed": "2",
}
"""This labels each tensor's axes, with `*` for the batch axes. All else has rank 0."""
_SCALAR_TYPES = {"dropout_p": DType.F64, "is_causal": DType.BOOL, "scale": DType.F64}


class AttentionPartOp(LibraryOp):
    part = prop_def(Word)
    LEAD: ClassVar = "part"
    ARITY: ClassVar = None

    OPERANDS: ClassVar[Sequence[str]]
    """Only a bias may be left out."""
    PARTS: ClassVar[Sequence[str]]

    @property
    def output(self) -> int:
        return self.PARTS.index(self.part.data)

    def _labels(self, tensor: str) -> list[str]:
        batch = map(str, range(-len(self.operand_type(0).visible), -2))
        axes = _AXES.get(tensor, "")
        return [*batch, *axes[1:]] if axes.startswith("*") else list(axes)

    def _dtype(self, tensor: str) -> DType:
        query_dtype = self.operand_type(0).dtype
        if tensor in ("seed", "offset"):
            return DType.I64
        if tensor == "logsumexp":
            return query_dtype.for_math
        return _SCALAR_TYPES.get(tensor, query_dtype)

    def _labelled(self) -> Iterator[tuple[str, str, Base]]:
        for position, name in enumerate(self.OPERANDS[: len(self.operands)]):
            for label, axis in zip(
                self._labels(name), self.operand_type(position).visible, strict=True
            ):
                yield name, label, axis

    def _axes(self) -> dict[str, Base]:
        """Maps each label to the first axis that has it."""
        axes = {label: axis for _, label, axis in reversed(list(self._labelled()))}
        return axes | {"2": sized_axes([expr(2)])[0]}

    def check_operands(self) -> None:
        if self.part.data not in self.PARTS:
            raise self.error(f"the part must be one of {', '.join(self.PARTS)}")
        missing = self.OPERANDS[len(self.operands) :]
        if missing not in ((), ("bias",)) or len(self.operands) > len(self.OPERANDS):
            raise self.error(f"takes {', '.join(self.OPERANDS)}")
        first = self.operand_type(0)
        if len(first.visible) < 4 or not first.dtype.is_float or first.dtype.itemsize < 2:
            raise self.error(f"{self.OPERANDS[0]} must be a float tensor of rank 4 or more")
        for position, name in enumerate(self.OPERANDS[: len(self.operands)]):
            operand_type = self.operand_type(position)
            rank, dtype = len(self._labels(name)), self._dtype(name)
            if (len(operand_type.visible), operand_type.dtype) != (rank, dtype):
                raise self.error(f"{name} must have rank {rank} and the type {dtype}")

    def infer_axes(self) -> Sequence[Base]:
        axes = self._axes()
        return [stored_axis(axes[label]) for label in self._labels(self.part.data)]

    def infer_dtype(self) -> DType:
        return self._dtype(self.part.data)

    def root(self, operand: int) -> RootDomain:
        """The batch axes line up. So do others, but an element depends on all of `S` and `E`."""
        labels, sizes = self._labels(self.OPERANDS[operand]), self._sizes()
        axes = root_axes([sizes[label] for label in labels])
        by_label = dict(zip(labels, axes, strict=True))
        return RootDomain(axes, tuple(map(by_label.get, self._labels(self.part.data))))

    def _sizes(self) -> dict[str, Expr]:
        return {label: axis.size for label, axis in self._axes().items()}

    def requirements(self) -> Iterator[Requirement]:
        sizes = self._sizes()
        for name, label, axis in self._labelled():
            if name != "bias" or not may_stretch(axis):
                problem = f"axis {axis.position} of {name} does not match the other operands"
                yield Requirement(equal(axis.size, sizes[label]), problem)


@irdl_op_definition
class AttentionOp(AttentionPartOp):
    """Computes softmax(scale * query @ key.T + bias) @ value.

    `seed` and `offset` identify the dropout. Each op gives one part of a library call: `output`,
    `logsumexp`, `seed` or `offset`. The bias is optional, and a scale of NaN means the default.

        attention output %query, %key, %value, %dropout_p, %is_causal, %scale, %bias
    """

    name = "fuser.attention"

    OPERANDS: ClassVar = ("query", "key", "value", *_SCALAR_TYPES, "bias")
    PARTS: ClassVar = ("output", "logsumexp", "seed", "offset")


@irdl_op_definition
class AttentionGradOp(AttentionPartOp):
    """Computes the gradient of the operand that `part` names.

    That is `query`, `key` or `value`.

        attention_grad query %query, %key, %value, %dropout_p, %is_causal, %scale, %grad_output,
            %output, %logsumexp, %seed, %offset
    """

    name = "fuser.attention_grad"

    OPERANDS: ClassVar = (
        "query",
        "key",
        "value",
        *_SCALAR_TYPES,
        "grad_output",
        *AttentionOp.PARTS,
    )
    PARTS: ClassVar = ("query", "key", "value")
