"""Finds the products that the library must compute, and those that it must not."""

from fuser_mlir.analysis.product_rates import slowdown_of
from fuser_mlir.dialects.fuser import LibraryProductOp
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import product
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.target.device import Device


def library_obstacle(op: LibraryProductOp, device: Device) -> str | None:
    if op.generated:
        return "library=False rules it out"
    return None if device.has_library else "the arrays have no library behind them"


def is_too_large_to_simulate(op: LibraryProductOp, sizes: Sizes, device: Device) -> bool:
    if not device.max_multiplications or library_obstacle(op, device):
        return False
    multiplications = product(axis.size for axis in op.type.logical)
    return not sizes.holds(
        at_most(multiplications, int(device.max_multiplications / slowdown_of(op)))
    )
