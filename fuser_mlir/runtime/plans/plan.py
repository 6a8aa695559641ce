"""Represents a compiled fusion as plain data: its guards, its kernels and its host program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import SSAValue

from fuser_mlir.dialects import host
from fuser_mlir.dialects.fuser import DrawOp, type_of
from fuser_mlir.dialects.program import main_function, read_sizes
from fuser_mlir.dialects.syntax.attributes import Setting
from fuser_mlir.domain.devices.communication import Communication
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.gpu.gpu_kernel import gpu_kernels
from fuser_mlir.runtime.cuda.kernel_image import KernelImage


# The steps of a host program work on numbered slots, of which the first hold the inputs.
class Allocate(NamedTuple):
    slot: int
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    dtype: DType


class View(NamedTuple):
    slot: int
    source: int
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr


class Launch(NamedTuple):
    kernel: KernelImage
    slots: tuple[int, ...]


class LaunchBatch(NamedTuple):
    """Does independent launches of one kernel as one. Only `batching.py` makes these."""

    launches: tuple[Launch, ...]

    @property
    def slots(self) -> list[int]:
        return [slot for launch in self.launches for slot in launch.slots]


class LibraryCall(NamedTuple):
    function: str
    operands: tuple[int, ...]
    results: tuple[tuple[int, int], ...]
    """Each pair has the number of a wanted output and the allocated slot that receives it."""


class Constant(NamedTuple):
    slot: int
    spelling: str


class Draw(NamedTuple):
    """Fills two slots from the caller's random number generator."""

    seed: int
    offset: int


class Communicate(NamedTuple):
    communication: Communication
    slots: tuple[int, ...]
    """These hold the source, if this device has one, and the destination."""
    lengths: tuple[Expr, ...]
    """Each of the buffers stores this many elements."""
    dtype: DType


class Release(NamedTuple):
    slots: tuple[int, ...]


Step = (
    Allocate | View | Launch | LaunchBatch | LibraryCall | Constant | Draw | Communicate | Release
)


ChoiceData = tuple[str, tuple[tuple[str, Setting], ...]]
"""This is a scheduler's name, and its parameters by their names."""


class Hints(NamedTuple):
    """Holds what calls have shown, which steers a compile beside the fusion and its sizes."""

    varying: tuple[tuple[str, int], ...] = ()
    """Each size that varies from call to call has its step here, as `Sizes` defines it."""
    winners: tuple[tuple[str, ChoiceData], ...] | None = None
    """Each segment on which timing overruled the cost model has its choice here.

    It is `None` if nothing was timed.
    """


NO_HINTS = Hints()


@dataclass(frozen=True)
class Plan:
    guards: tuple[Condition, ...]
    definitions: Mapping[str, Expr]
    steps: tuple[Step, ...]
    slot_count: int
    outputs: tuple[int, ...]
    updated: tuple[int, ...] = ()
    """The plan overwrites the inputs at these positions."""
    hints: Hints = NO_HINTS

    @staticmethod
    def of(module: ModuleOp) -> Plan:
        """Reads the plan off a module that is lowered to the end."""
        main, sizes = main_function(module), read_sizes(module)
        kernels = {kernel.name: KernelImage.of(kernel) for kernel in gpu_kernels(module)}
        slots: dict[SSAValue, int] = {argument: argument.index for argument in main.args}
        last_use = {value: op for op in main.body.block.ops for value in op.operands}
        steps: list[Step] = []
        outputs: tuple[int, ...] = ()
        for op in main.body.block.ops:
            used = tuple(slots[value] for value in op.operands)
            slots.update({result: len(slots) + result.index for result in op.results})
            match op:
                case host.AllocOp():
                    tensor = op.tensor.type
                    steps.append(
                        Allocate(slots[op.tensor], tensor.shape, op.strides.data, tensor.dtype)
                    )
                case host.ViewOp():
                    window = op.tensor.type.shape, op.strides.data, op.offset.data
                    steps.append(View(slots[op.tensor], slots[op.source], *window))
                case host.LaunchOp():
                    steps.append(Launch(kernels[op.kernel.root_reference.data], used))
                case host.LibraryOp():
                    count = len(op.outputs.data)
                    results = tuple(zip(op.outputs.data, used[-count:], strict=True))
                    steps.append(LibraryCall(op.function.data, used[:-count], results))
                case host.ConstantOp():
                    steps.append(Constant(slots[op.result], op.value.data))
                case DrawOp():
                    steps.append(Draw(slots[op.seed], slots[op.offset]))
                case host.CollectiveOp():
                    types = list(map(type_of, op.buffers))
                    lengths = tuple(product(axis.extent for axis in t.visible) for t in types)
                    steps.append(Communicate(op.communication, used, lengths, types[0].dtype))
                case ReturnOp():
                    outputs = used
                    break
                case _:
                    raise FuserError(f"{op.name} is not lowered")
            if dead := {
                slots[v] for v in op.operands if last_use[v] is op and slots[v] >= len(main.args)
            }:
                steps.append(Release(tuple(sorted(dead))))
        updated = tuple(sorted(slot for slot in _written(steps) if slot < len(main.args)))
        return Plan(
            tuple(sizes.guards), sizes.definitions, tuple(steps), len(slots), outputs, updated
        )

    @property
    def kernels(self) -> list[KernelImage]:
        return [step.kernel for step in self.steps if isinstance(step, Launch)]

    def map_kernels(self, change: Callable[[KernelImage], KernelImage]) -> Plan:
        changed = {kernel: change(kernel) for kernel in set(self.kernels)}
        steps = (
            step._replace(kernel=changed[step.kernel]) if isinstance(step, Launch) else step
            for step in self.steps
        )
        return replace(self, steps=tuple(steps))

    def sources_only(self) -> Plan:
        """Returns the plan without its kernels' IR and binaries."""
        return self.map_kernels(lambda kernel: replace(kernel, ir=None, binary=None))

    def accept(self, sizes: Mapping[str, int]) -> dict[str, int] | None:
        """Returns all the sizes that the steps need, or None if the given ones fail a guard."""
        values = {
            **sizes,
            **{name: value.evaluate(sizes) for name, value in self.definitions.items()},
        }
        return values if all(guard.evaluate(values) for guard in self.guards) else None


def _written(steps: Sequence[Step]) -> set[int]:
    launches = (step for step in steps if isinstance(step, Launch))
    return {launch.slots[position] for launch in launches for position in launch.kernel.written}
