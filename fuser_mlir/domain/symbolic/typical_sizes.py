"""Picks sizes that stand for all the inputs that pass some guards, for estimates of time.

An estimate must not read the example. A plan serves every input that passes its guards, so which
schedule an input gets, and with it the last bits of a sum, would depend on what was run before.
Typical sizes follow from the guards alone. A size that they leave open counts as large, because a
wrong choice costs large inputs the most.
"""

from collections.abc import Iterable, Mapping

from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr

_LARGE = 4096
_MAX_STEPS = 256


class SymbolValues(dict[str, int]):
    """Has a value for any symbol. One that is neither given nor defined is large."""

    def __init__(self, given: Mapping[str, int], definitions: Mapping[str, Expr]) -> None:
        super().__init__(given)
        self._definitions = definitions

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> int:
        return self._definitions[name].evaluate(self) if name in self._definitions else _LARGE


def moved_to_meet(
    guards: Iterable[Condition], values: Mapping[str, int], definitions: Mapping[str, Expr]
) -> SymbolValues:
    """Returns the values, each moved no further than the guards ask. The later guard prevails."""
    moved = SymbolValues(values, definitions)
    for guard in guards:
        if guard.relation != "!=" and not guard.evaluate(moved):
            value = guard.value.substitute(definitions)
            (_meet_equality if guard.relation == "==" else _meet_bound)(value, moved)
    return moved


def _meet_equality(value: Expr, values: SymbolValues) -> None:
    """Solves for a symbol that stands alone in a term."""
    for monomial, coefficient in value.terms:
        if len(monomial) == 1 and monomial[0].op == "symbol":
            values[monomial[0].text] -= value.evaluate(values) // coefficient
            return


def _meet_bound(value: Expr, values: SymbolValues) -> None:
    """Doubles or halves the symbols in turn while that helps, and ends with finer steps."""
    for _ in range(_MAX_STEPS):
        before = value.evaluate(values)
        for name in sorted(value.symbols):
            if value.evaluate(values) >= 0:
                return
            _step(name, value, values)
        if value.evaluate(values) == before:
            return


def _step(name: str, value: Expr, values: SymbolValues) -> None:
    """Takes the shortest step that makes the value nonnegative, or else the one that gains most."""
    start = values[name]
    steps = [start + start * eighths // 8 for eighths in (0, -1, 2, -2, 4, -3, 6, -4, 8)]
    outcomes: list[int] = []
    for step in steps:
        values[name] = max(step, min(start, 2))
        outcomes.append(min(value.evaluate(values), 0))
    values[name] = max(steps[outcomes.index(max(outcomes))], min(start, 2))
