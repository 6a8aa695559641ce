"""What the schedulers and the lowering know about a GPU."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.program import TARGET_DEVICE
from fuser_mlir.dialects.syntax.attributes import Bindings
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.errors import FuserError

WARP = 32
VECTOR_BYTES = 16


class Device(NamedTuple):
    arch: int
    """The compute capability, as in sm_90."""
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that a block may use."""
    max_cluster: int
    registers: int = 65536
    """32-bit registers in a multiprocessor."""
    resident_threads: int = 2048
    max_threads: int = 1024


DEVICES = {
    "h100": Device(90, 132, 227 << 10, 8),
    "a100": Device(80, 108, 163 << 10, 1),
    # So small that small inputs reach the cluster, grid and streaming schedules. For tests.
    "tiny": Device(90, 4, 48 << 10, 2, registers=4096, resident_threads=256, max_threads=128),
}
DEFAULT_DEVICE = DEVICES["h100"]


def device_named(name: str) -> Device:
    if name not in DEVICES:
        raise FuserError(f"unknown device description {name!r}: choose from {', '.join(DEVICES)}")
    return DEVICES[name]


def device_of(module: ModuleOp) -> Device:
    attribute = module.attributes.get(TARGET_DEVICE)
    if not isinstance(attribute, Bindings):
        return DEFAULT_DEVICE
    fields = {name: value.offset for name, value in attribute.data}
    if fields.keys() != set(Device._fields) or min(fields.values()) < 1:
        raise FuserError(f"{TARGET_DEVICE} needs positive values for {', '.join(Device._fields)}")
    return Device(**fields)


def set_device(module: ModuleOp, device: Device) -> None:
    fields = tuple((name, expr(value)) for name, value in device._asdict().items())
    module.attributes[TARGET_DEVICE] = Bindings(fields)
