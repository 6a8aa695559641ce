"""Checks on the integers of a call that no op makes, such as that a size fits a tensor's type."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fuser_mlir.domain.symbolic.expr import Expr, symbol
from fuser_mlir.errors import FuserError, Location


class RangeCheck(NamedTuple):
    """The call is refused unless `low <= value <= high`."""

    value: Expr
    low: int
    high: int
    problem: str
    """This is the message, with `{}` where the value goes."""
    location: Location


def scalar_input(position: int) -> Expr:
    """Returns the symbol that stands, in a check, for an integer input that is passed by value."""
    return symbol(f"in{position}.value")


def run_checks(checks: Iterable[RangeCheck], values: Mapping[str, int]) -> None:
    for value, low, high, problem, location in checks:
        if not low <= (actual := value.evaluate(values)) <= high:
            raise FuserError(problem.format(actual), location)
