"""Finds a module's parts: its public function, its segments or kernels, and its sizes."""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fuser_mlir.dialects.syntax.attributes import Bindings, Conditions, Word
from fuser_mlir.domain.symbolic.expr import expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.errors import FuserError
from fuser_mlir.target.device import DEFAULT_DEVICE, Device

SIZES, DEFINITIONS, GUARDS = "fuser.sizes", "fuser.definitions", "fuser.guards"
VARYING = "fuser.varying"
"""This attribute of a module gives the step of each size that varies from call to call."""
TARGET_DEVICE = "fuser.device"
SCHEDULER = "fuser.scheduler"
CHOICE = "fuser.choice"
"""This attribute of a segment names a scheduler and its parameters, which are yet to be applied."""
LAUNCH = "nv.launch"
"""This attribute of a kernel gives the extent of each parallel type that it uses."""
ALIGNMENT = "nv.align"
"""This attribute of a kernel's argument gives the alignment of its address, in bytes."""
RESIDENT_BLOCKS = "nv.resident_blocks"
"""This many blocks of a kernel, or of a segment's first kernel, must fit a multiprocessor."""
USER = "user"
"""This names the scheduler of a function that is lowered as it stands."""
_LIBRARY_FIELDS = ("has_library", "max_multiplications")
"""These fields of a device may be 0, and are written only where they are not the default."""


def functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration]


def main_function(module: ModuleOp) -> FuncOp:
    public = [function for function in functions(module) if function.sym_visibility is None]
    if len(public) != 1:
        raise FuserError(f"a fusion is a module with one public func.func, not {len(public)}")
    return public[0]


def scheduler_of(op: Operation) -> str | None:
    word = op.attributes.get(SCHEDULER)
    return word.data if isinstance(word, Word) else None


def unscheduled_functions(module: ModuleOp) -> list[FuncOp]:
    """Returns the functions whose math may still be rewritten."""
    return [function for function in functions(module) if scheduler_of(function) is None]


def read_sizes(module: ModuleOp) -> Sizes:
    example, definitions, guards = map(module.attributes.get, (SIZES, DEFINITIONS, GUARDS))
    return Sizes(
        _numbers(example),
        dict(definitions.data) if isinstance(definitions, Bindings) else {},
        guards.data if isinstance(guards, Conditions) else (),
        _numbers(module.attributes.get(VARYING)),
    )


def _numbers(bindings: object) -> dict[str, int]:
    return {name: v.offset for name, v in bindings.data} if isinstance(bindings, Bindings) else {}


@contextmanager
def consult_sizes(module: ModuleOp) -> Iterator[Sizes]:
    """Lends a pass the module's sizes, and records the guards that its questions add."""
    sizes = read_sizes(module)
    yield sizes
    for key, attribute in (
        (SIZES, Bindings(tuple((name, expr(value)) for name, value in sizes.example.items()))),
        (DEFINITIONS, Bindings(tuple(sizes.definitions.items()))),
        (GUARDS, Conditions(tuple(sizes.guards))),
        (VARYING, Bindings(tuple((name, expr(step)) for name, step in sizes.varying.items()))),
    ):
        if attribute.data:
            module.attributes[key] = attribute


def device_of(module: ModuleOp) -> Device:
    attribute = module.attributes.get(TARGET_DEVICE)
    if not isinstance(attribute, Bindings):
        return DEFAULT_DEVICE
    fields = {name: value.offset for name, value in attribute.data}
    needed = [name for name in Device._fields if name not in Device._field_defaults]
    is_positive = all(value >= (name not in _LIBRARY_FIELDS) for name, value in fields.items())
    if not set(needed) <= fields.keys() <= set(Device._fields) or not is_positive:
        raise FuserError(
            f"{TARGET_DEVICE} needs positive values for {', '.join(needed)}, "
            f"and may have them for {', '.join(Device._field_defaults)}"
        )
    return Device._make({**Device._field_defaults, **fields}[name] for name in Device._fields)


def set_device(module: ModuleOp, device: Device) -> None:
    fields = tuple(
        (name, expr(int(value)))
        for name, value in device._asdict().items()
        if name not in _LIBRARY_FIELDS or value != Device._field_defaults[name]
    )
    module.attributes[TARGET_DEVICE] = Bindings(fields)
