"""Lets a fusion that some passes have run on take inputs of its own.

Passes replace a size of an input by another size, by a constant or by a multiple of a quotient.
The guards go on to speak of the replaced size, which a call of the original fusion gives a value.
A call of the rewritten fusion gives it none, so there it is eliminated:

    func(%a: [N], %b: [N]) guards [N == M, M >= 2]    ->    guards [N >= 2]
"""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.size_symbols import bound_symbols, multiple_of_symbol
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.dialects.program import GUARDS, consult_sizes, main_function
from fuser_mlir.domain.symbolic.expr import Expr, expr, symbol
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.retyping import substitute_sizes


def restate_guards(module: ModuleOp) -> None:
    if GUARDS not in module.attributes:
        return
    function = main_function(module)
    with consult_sizes(module) as sizes:
        del module.attributes[GUARDS]
        bound = bound_symbols(function) | _name_quotients(function, sizes)
        mentioned = {name for guard in sizes.guards for name in guard.value.symbols}
        for name in sorted(n for n in mentioned - bound if "." not in n):  # a dot marks our own
            if (value := next(_values(name, sizes), None)) is not None:
                _substitute(sizes, name, value)


def _name_quotients(function: FuncOp, sizes: Sizes) -> set[str]:
    """An extent `4 * (C // 4)` becomes `4 * C`. Returns the symbols that have changed meaning."""
    renamed: set[str] = set()
    for extent in dict.fromkeys(n for each in function.args for n in type_of(each).shape):
        quotient, factor = multiple_of_symbol(extent) or ("", 1)
        if quotient in sizes.definitions:
            (name,) = sizes.definitions[quotient].symbols
            substitute_sizes(function, {quotient: symbol(name)})
            _substitute(sizes, name, symbol(name) * factor)
            sizes.example[name] //= factor
            renamed.add(name)
    return renamed


def _values(name: str, sizes: Sizes) -> Iterator[Expr]:
    """Yields what the guards say that a size equals, and then its value in the example."""
    for gap in (guard.value for guard in sizes.guards if guard.relation == "=="):
        gap //= gap.content or 1
        yield from (s for s in (symbol(name) - gap, symbol(name) + gap) if name not in s.symbols)
    if name in sizes.example:
        yield expr(sizes.example[name])


def _substitute(sizes: Sizes, name: str, value: Expr) -> None:
    guards = (guard.substitute({name: value}) for guard in sizes.guards)
    sizes.guards = dict.fromkeys(guard for guard in guards if not guard.constant)
    sizes.definitions = {n: each.substitute({name: value}) for n, each in sizes.definitions.items()}
