"""Builds products whose sums a rule needs unrounded, which no library call would give it."""

import torch

from fuser_mlir.dialects.fuser import ContractOp
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.values import TensorView, emit, ir_value
from fuser_mlir.runtime.backends.simulator import SimulatorBackend
from fuser_mlir.runtime.cuda.driver import gpu
from fuser_mlir.target.device import BULK_COPY_GRANULE, DEFAULT_DEVICE
from fuser_mlir.torch_backend.nodes import example, factors, hint, is_generated
from fuser_mlir.torch_backend.rules.table import CallSite

_HOPPER = 90
_MIN_LINES = 64
"""A product with fewer rows or columns would leave most of a tile empty."""


def contract(
    a: TensorView, b: TensorView, left: tuple[int, ...], right: tuple[int, ...]
) -> TensorView:
    """`left` and `right` place the operands' axes among the result's, whose last is summed."""
    logical = [Base(0, 1)] * max(left) + [Base(0, 1, IterType.REDUCTION)]
    return emit(ContractOp.make([ir_value(a), ir_value(b)], None, logical, left=left, right=right))


def has_warpgroups(device: torch.device, multiplications: int) -> bool:
    """Returns whether Hopper's tensor cores would run a product. The simulator takes small ones."""
    if device.type == "cuda":
        return gpu(device.index).device.arch == _HOPPER
    is_slow = multiplications > SimulatorBackend.max_multiplications > 0
    return device.type == "cpu" and DEFAULT_DEVICE.arch == _HOPPER and not is_slow


def check_tiles(site: CallSite) -> None:
    """Refuses a product that Hopper's warpgroups would not run at the speed of torch's kernel."""
    result, (a, b) = site.result, map(example, factors(site.node))
    sizes = map(hint, (*a.shape[-2:], *b.shape[-2:]))
    if (
        b.ndim < 2
        or min(sizes) <= 1
        or not result.numel()
        or 0 in map(hint, (*a.stride(), *b.stride()))
    ):
        raise FuserError("an operand is a vector, expanded or empty")
    if is_generated(site.node):
        return
    is_fast = has_warpgroups(result.device, hint(result.numel() * a.size(-1)))
    if not is_fast or min(map(hint, result.shape[-2:])) < _MIN_LINES:
        raise FuserError("torch's kernel is faster at this size on this device")
    for x in (a, b):
        steps = sorted(map(hint, x.stride()[-2:]))
        others = (steps[1], *map(hint, (*x.stride()[:-2], x.storage_offset())))
        if steps[0] != 1 or any(step * x.element_size() % BULK_COPY_GRANULE for step in others):
            raise FuserError(
                f"an operand's rows do not start at multiples of {BULK_COPY_GRANULE} bytes"
            )
