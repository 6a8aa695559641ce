"""Conditions compare symbolic integers, in kernels' bounds checks and in guards on sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from fuser_mlir.domain.symbolic.expr import Expr, IntLike, expr


class Condition(NamedTuple):
    """A condition is `value >= 0`, `value == 0` or `value != 0`."""

    value: Expr
    relation: Literal[">=", "==", "!="] = ">="

    @property
    def constant(self) -> bool | None:
        """This is the outcome, or `None` if it depends on a symbol."""
        return None if self.value.terms else self.evaluate({})

    def evaluate(self, values: Mapping[str, int]) -> bool:
        value = self.value.evaluate(values)
        return value >= 0 if self.relation == ">=" else bool(value == 0) == (self.relation == "==")

    def substitute(self, values: Mapping[str, IntLike]) -> Condition:
        return Condition(self.value.substitute(values), self.relation)

    def negated(self) -> Condition:
        if self.relation == ">=":
            return Condition(-self.value - 1)
        return Condition(self.value, "!=" if self.relation == "==" else "==")

    def sides(self) -> tuple[Expr, str, Expr]:
        """Returns the comparison as people write it, with no negative term on either side."""
        added = Expr({m: c for m, c in self.value.terms if c > 0})
        if self.relation == ">=" and added.terms != self.value.terms:
            bound = added + max(self.value.offset + 1, 0)
            return bound - self.value - 1, "<", bound
        return added, self.relation, added - self.value

    def __str__(self) -> str:
        return "{} {} {}".format(*self.sides())


def less(left: IntLike, right: IntLike) -> Condition:
    return Condition(expr(right) - left - 1)


def at_most(left: IntLike, right: IntLike) -> Condition:
    return Condition(expr(right) - left)


def equal(left: IntLike, right: IntLike) -> Condition:
    difference = expr(left) - right
    flip = bool(difference.terms) and difference.terms[0][1] < 0
    return Condition(-difference if flip else difference, "==")
