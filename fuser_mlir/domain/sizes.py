"""The compiler's view of run-time sizes.

A fusion is compiled for one example of its inputs. Passes never read the example's sizes: they ask
questions, and each answer is recorded as a guard. The compiled program serves every input that
passes the guards, and the simplifier may rely on them.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import gcd

from fuser_mlir.domain.conditions import Condition, at_most, equal
from fuser_mlir.domain.facts import Facts
from fuser_mlir.domain.symbolic import Expr, symbol
from fuser_mlir.errors import FuserError


def stride_symbol(input_position: int, axis: int) -> Expr:
    return symbol(f"in{input_position}.stride{axis}")


def address_symbol(input_position: int) -> Expr:
    return symbol(f"in{input_position}.address")


class Sizes:
    def __init__(
        self,
        example: Mapping[str, int] | None = None,
        definitions: Mapping[str, Expr] | None = None,
        guards: Iterable[Condition] = (),
    ) -> None:
        self.example = dict(example or {})
        self.definitions = dict(definitions or {})
        self.guards = dict.fromkeys(guards)

    def define(self, value: Expr) -> Expr:
        """The symbol that stands for `value`: one expression gets one symbol."""
        for name, known in self.definitions.items():
            if known == value:
                return symbol(name)
        name = f"size.{len(self.definitions)}"
        self.definitions[name] = value.substitute(self.definitions)
        self.guards[at_most(0, symbol(name))] = None
        return symbol(name)

    def holds(self, condition: Condition, *, if_unknown: bool | None = None) -> bool:
        """Whether the example meets the condition. `if_unknown` answers for absent sizes."""
        if (outcome := condition.constant) is not None:
            return outcome
        if if_unknown is not None and not self.knows(condition.value):
            outcome = if_unknown and condition.negated() not in self.guards
        else:
            outcome = bool(Condition(self._value(condition.value), condition.relation).constant)
        self.guards[condition if outcome else condition.negated()] = None
        return outcome

    def are_equal(self, first: Expr, second: Expr) -> bool:
        return self.holds(equal(first, second), if_unknown=False)

    def require(self, condition: Condition, problem: str) -> None:
        """Refuses an example that does not meet the condition."""
        if not self.holds(condition, if_unknown=True):
            left, relation, right = condition.sides()
            if self.knows(condition.value):
                left, right = self._value(left), self._value(right)
            raise FuserError(f"{problem}: {left} {relation} {right} does not hold")

    def fix(self, value: Expr) -> int:
        """The exact value. Every other value compiles anew, so ask only for what shapes code."""
        result = self._value(value).offset
        self.holds(equal(value, result))
        return result

    def round_up(self, value: Expr, ladder: Sequence[int]) -> int:
        """The lowest rung of a rising ladder that is at least `value`, else the top one."""
        actual = self._value(value).offset
        rung = next((i for i, limit in enumerate(ladder) if actual <= limit), len(ladder) - 1)
        for limit in ladder[max(rung - 1, 0) : min(rung + 1, len(ladder) - 1)]:
            self.holds(at_most(value, limit))
        return ladder[rung]

    def divisor(self, value: Expr, limit: int, *, if_unknown: int = 1) -> int:
        """The largest power of two up to `limit` that divides `value`."""
        known = self.knows(value)
        result = gcd(self._value(value).offset if known else if_unknown, limit)
        self.holds(equal(value % result, 0), if_unknown=True)
        if known and result < limit:
            self.holds(equal(value % (2 * result), 0))
        return result

    def knows(self, value: Expr) -> bool:
        return value.substitute(self.definitions).symbols <= self.example.keys()

    def facts(self) -> Facts:
        return Facts(self.guards)

    def _value(self, value: Expr) -> Expr:
        result = value.substitute(self.definitions).substitute(self.example)
        if result.symbols:
            name = min(result.symbols)
            raise FuserError(
                f"the run-time size {name} is needed here: give an example value with the "
                f"`sizes` pass option, as in fuser-pipeline{{sizes={name}=1024}}"
            )
        return result
