"""Chooses between 32-bit and 64-bit indices."""

from collections.abc import Iterable

from fuser_mlir.domain.symbolic.conditions import less
from fuser_mlir.domain.symbolic.expr import (
    Expr,
)
from fuser_mlir.lowering.kernel import Kernel
from fuser_mlir.lowering.passes.magnitudes import magnitude


def index_bits(indices: Iterable[Expr], kernel: Kernel) -> int:
    """Returns 32 only if every index is proved to fit, for all the sizes that pass the guards."""
    bounds = [magnitude(index, kernel.facts) for index in indices]
    largest = {bound.terms: bound for bound in sorted(bounds, key=lambda bound: bound.offset)}
    limits = (less(bound, 1 << 31) for bound in largest.values())
    return 32 if all(kernel.sizes.holds(limit, if_unknown=False) for limit in limits) else 64
