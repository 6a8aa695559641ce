"""Defines what a derivative rule is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.errors import FuserError
from fuser_mlir.rewrites.autodiff.terms import Builder, Term

Op = TypeVar("Op", bound=TensorOp, covariant=True)


@dataclass(frozen=True)
class Step(Generic[Op]):
    """Holds an op of the forward pass, with the gradients that have reached its results."""

    op: Op
    builder: Builder
    operands: Sequence[Term]
    results: Sequence[Term]
    gradients: Sequence[Term | None]
    atomic: bool
    """If this is true, a scatter may add in an order that differs from run to run."""

    @property
    def x(self) -> Term:
        return self.operands[0]

    @property
    def y(self) -> Term:
        return self.results[0]

    @property
    def g(self) -> Term:
        """This is the gradient of the only result that has one."""
        (gradient,) = (each for each in self.gradients if each is not None)
        return gradient

    @property
    def expanded(self) -> Term:
        """This is `g` with all the sizes of the result."""
        return self.g.expand(self.y.shape)

    def refusal(self, reason: str) -> FuserError:
        return FuserError(f"{self.op.name.removeprefix('fuser.')} has no gradient {reason}")


Rule = Callable[[Step[Any], int], Term | None]
"""A rule returns the gradient of the operand at a position, or `None` if that is zero."""
