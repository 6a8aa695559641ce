"""This is the compiler's view of run-time sizes.

A fusion is compiled for one example of its inputs. Passes never read the example's sizes: they ask
questions, and each answer is recorded as a guard. The compiled program serves every input that
passes the guards, and the simplifier may rely on them.

A size that is known to vary from call to call gets vaguer answers, which hold for more inputs. Only
its *step* counts as dividing it, which is a power of two that has divided all its values so far.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from math import gcd

from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal
from fuser_mlir.domain.symbolic.expr import Expr, expr, symbol
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.domain.symbolic.typical_sizes import SymbolValues, moved_to_meet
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
        varying: Mapping[str, int] | None = None,
    ) -> None:
        self.example = dict(example or {})
        self.definitions = dict(definitions or {})
        self._names = {value: name for name, value in reversed(self.definitions.items())}
        self.guards = dict.fromkeys(guards)
        """Guards are only ever added."""
        self.varying = dict(varying or {})
        """This has the step of each size that varies."""
        self._facts, self._assumed = Facts(), 0
        self._typical, self._met = SymbolValues({}, self.definitions), 0

    def define(self, value: Expr) -> Expr:
        """Returns the symbol that stands for `value`: one expression gets one symbol."""
        if value in self._names:
            return symbol(self._names[value])
        name = f"size.{len(self.definitions)}"
        self.definitions[name] = value.substitute(self.definitions)
        self._names.setdefault(self.definitions[name], name)
        self.guards[at_most(0, symbol(name))] = None
        return symbol(name)

    def add_to_example(self, name: str, value: Expr) -> None:
        """Records an example value for a symbol that the host computes as `value`."""
        if self.knows(value):
            self.example[name] = self._value(value)

    def holds(self, condition: Condition, *, if_unknown: bool | None = None) -> bool:
        """Returns whether the example meets the condition.

        `if_unknown` answers for absent sizes.
        """
        if (outcome := condition.constant) is not None:
            return outcome
        if if_unknown is not None and not self.knows(condition.value):
            outcome = if_unknown and condition.negated() not in self.guards
        else:
            outcome = Condition(expr(self._value(condition.value)), condition.relation).evaluate({})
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
        """Returns the exact value. Any other value recompiles, so ask only for what shapes code."""
        result = self._value(value)
        self.holds(equal(value, result))
        return result

    def round_up(self, value: Expr, ladder: Sequence[int]) -> int:
        """Returns the lowest rung of a rising ladder that is at least `value`, else the top one."""
        actual = self._value(value)
        rung = next((i for i, limit in enumerate(ladder) if actual <= limit), len(ladder) - 1)
        for limit in ladder[max(rung - 1, 0) : min(rung + 1, len(ladder) - 1)]:
            self.holds(at_most(value, limit))
        return ladder[rung]

    def divisor(self, value: Expr, limit: int, *, if_unknown: int = 1) -> int:
        """Returns the largest power of two up to `limit` that divides `value`.

        If the value varies, that is the largest that divides it whatever values its sizes take.
        """
        if self.varies(value):
            return self._lasting_divisor(value, limit)
        known = self.knows(value)
        result = gcd(self._value(value) if known else if_unknown, limit)
        self.holds(equal(value % result, 0), if_unknown=True)
        if known and result < limit:
            self.holds(equal(value % (2 * result), 0))
        return result

    def is_multiple(self, value: Expr, factor: int) -> bool:
        """Returns whether code may rely on a power of two dividing `value`."""
        if self.varies(value):
            return self._lasting_divisor(value, factor) == factor
        return self.holds(equal(value % factor, 0), if_unknown=False)

    def varies(self, value: Expr) -> bool:
        if not self.varying or not self.knows(value):
            return False
        return not self.varying.keys().isdisjoint(value.substitute(self.definitions).symbols)

    def knows(self, value: Expr) -> bool:
        return not self._missing(value)

    def facts(self) -> Facts:
        new = list(islice(reversed(self.guards), len(self.guards) - self._assumed))
        for guard in reversed(new):
            self._facts.assume(guard)
        self._assumed = len(self.guards)
        return self._facts.with_same_assumptions()

    def typical(self) -> SymbolValues:
        """Returns sizes to estimate times with. They add no guard, and follow from those so far."""
        if new := list(islice(reversed(self.guards), len(self.guards) - self._met)):
            self._typical = moved_to_meet(reversed(new), self._typical, self.definitions)
            self._met = len(self.guards)
        return self._typical

    def supposing(self, values: SymbolValues) -> "Sizes":
        """Returns a view that answers from these values, and whose guards bind no program."""
        return _SupposedSizes(values, self.definitions, self.varying)

    def _lasting_divisor(self, value: Expr, limit: int) -> int:
        """Writes each size as a multiple of its divisor, and sees what then divides all terms."""
        expanded, multiples = value.substitute(self.definitions), dict[str, Expr]()
        for name in sorted(expanded.symbols):
            size = symbol(name)
            if name in self.varying:
                factor = gcd(self.varying[name], self._value(size), limit)
                self.holds(equal(size % factor, 0))
            else:
                factor = self.divisor(size, limit)
            multiples[name] = size * factor
        scaled = expanded.substitute(multiples)
        result = gcd(scaled.offset, *(coefficient for _, coefficient in scaled.terms), limit)
        self.holds(equal(value % result, 0))
        return result

    def _missing(self, value: Expr) -> set[str]:
        """Returns the sizes behind a value that the example lacks."""
        definitions = self.definitions
        behind = (definitions[n].symbols if n in definitions else {n} for n in value.symbols)
        return {name for names in behind for name in names if name not in self.example}

    def _value(self, value: Expr) -> int:
        if missing := self._missing(value):
            name = min(missing)
            raise FuserError(
                f"the run-time size {name} is needed here: give an example value with the "
                f"`sizes` pass option, as in fuser-pipeline{{sizes={name}=1024}}"
            )
        defined = {
            name: self.definitions[name].evaluate(self.example)
            for name in value.symbols
            if name in self.definitions
        }
        return value.evaluate(ChainMap(defined, self.example) if defined else self.example)


class _SupposedSizes(Sizes):
    def __init__(
        self, values: SymbolValues, definitions: dict[str, Expr], varying: Mapping[str, int]
    ) -> None:
        super().__init__(varying=varying)
        self.example, self.definitions, self._typical = values, definitions, values

    def typical(self) -> SymbolValues:
        return self._typical
