"""Finds the size symbols that the ops of a fusion require to be equal to something else."""

from collections import defaultdict

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.symbolic.expr import Expr, symbol


def equal_extents(fusion: Subgraph) -> dict[str, Expr]:
    """Returns a substitution after which extents that must be equal look equal.

    A constant wins over a symbol, and an earlier input's symbol over a later one's.
    """
    shapes = (size.name for value in fusion.inputs for size in type_of(value).shape)
    rank = {name: position for position, name in enumerate(dict.fromkeys(shapes)) if name}
    known: dict[str, Expr] = {}
    dependents: dict[str, set[str]] = defaultdict(set)  # the known symbols whose values name one
    for op in fusion.ops:
        for condition, _ in op.requirements():
            if condition.relation != "==":
                continue
            gap = condition.value.substitute(known)
            gap //= gap.content or 1
            for name in sorted(gap.symbols & rank.keys(), key=rank.__getitem__, reverse=True):
                solutions = (symbol(name) - gap, symbol(name) + gap)
                value = next((s for s in solutions if name not in s.symbols), None)
                if value is not None and all(factor > 0 for _, factor in value.terms):
                    for other in {name, *dependents.pop(name, ())}:
                        known[other] = known.get(other, value).substitute({name: value})
                        for dependency in value.symbols:
                            dependents[dependency].add(other)
                    break
    return known
