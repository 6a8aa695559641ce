"""Defines the base class of the backends, which turn a plan into a function for exact sizes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.distributed.collectives import prepare_collective
from fuser_mlir.runtime.library import NUMPY_FUNCTIONS, library_function
from fuser_mlir.runtime.library.generators import draw_on_host, report
from fuser_mlir.runtime.plans.plan import (
    Allocate,
    Communicate,
    Constant,
    Draw,
    Launch,
    LaunchBatch,
    LibraryCall,
    Plan,
    Release,
    Step,
    View,
)
from fuser_mlir.runtime.plans.plan_cache import Target
from fuser_mlir.target.device import Device

Slots = list[Any]
Action = Callable[[Slots], None]
Run = Callable[[Sequence[Any]], list[Any]]


class Backend(ABC):
    """Runs plans on one device, with one kind of array."""

    name: str
    device: Device
    is_simulated = False

    @property
    def target(self) -> Target:
        return Target(self.device, self.is_simulated)

    @abstractmethod
    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]: ...

    @abstractmethod
    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any: ...

    def inner_viewer(self) -> Callable[..., Any]:
        """Returns what stands for `view` where the caller never gets the result."""
        return self.view

    @abstractmethod
    def launcher(
        self, kernel: KernelImage, slots: Sequence[int], sizes: Mapping[str, int]
    ) -> Action: ...

    def batch_launchers(self, launches: Sequence[Launch], sizes: Mapping[str, int]) -> list[Action]:
        """Returns actions that between them do the launches, in any order."""
        return [self.launcher(kernel, slots, sizes) for kernel, slots in launches]

    def to_host(self, array: Any) -> Any:
        """Returns an array's values in NumPy, for the default `library_caller`."""
        raise NotImplementedError

    def fill(self, array: Any, values: Any) -> None:
        """Writes NumPy values to a fresh allocation, for the default `library_caller`."""
        raise NotImplementedError

    def library_caller(self, step: LibraryCall) -> Action:
        function = library_function(NUMPY_FUNCTIONS, step.function)

        def call(slots: Slots) -> None:
            operands = (slots[slot] for slot in step.operands)
            outputs = function(*(x if isinstance(x, Number) else self.to_host(x) for x in operands))
            for number, slot in step.results:
                self.fill(slots[slot], outputs[number])

        return call

    def as_bytes(self, array: Any, length: int, is_written: bool) -> Any:
        """Views a dense array's `length` elements as a torch tensor of bytes, for a collective."""
        raise FuserError("collectives need torch's CUDA tensors, or host arrays on the simulator")

    def communicator(self, step: Communicate, sizes: Mapping[str, int]) -> Action:
        run = prepare_collective(step.communication, step.dtype, not self.is_simulated)
        *sources, (slot, length) = zip(step.slots, evaluated(step.lengths, sizes), strict=True)

        def communicate(slots: Slots) -> None:
            sent = (self.as_bytes(slots[source], count, False) for source, count in sources)
            run(next(sent, None), self.as_bytes(slots[slot], length, True))

        return communicate

    def draw(self) -> tuple[int, int]:
        """Returns the seed and the offset for a random op."""
        return draw_on_host()

    def prepare(self, plan: Plan, sizes: Mapping[str, int]) -> Run:
        """Does all that depends on the sizes alone, so that a call does as little as it can."""
        actions = [self.action(step, sizes, plan.outputs) for step in plan.steps]
        outputs, empty = plan.outputs, [None] * plan.slot_count
        only = outputs[0] if len(outputs) == 1 else None  # a comprehension costs a call

        def run(inputs: Sequence[Any]) -> list[Any]:
            slots = [*inputs, *empty]
            for action in actions:
                action(slots)
            return [slots[only]] if only is not None else [slots[slot] for slot in outputs]

        return run

    def action(self, step: Step, sizes: Mapping[str, int], returned: Container[int] = ()) -> Action:
        match step:
            case Allocate(slot, shape, strides, dtype):
                allocate = self.allocator(evaluated(shape, sizes), evaluated(strides, sizes), dtype)

                def fill(slots: Slots) -> None:
                    slots[slot] = allocate()

                return fill
            case View(slot, source, shape, strides, offset):
                window = evaluated(shape, sizes), evaluated(strides, sizes), offset.evaluate(sizes)
                view = self.view if slot in returned else self.inner_viewer()
                return lambda slots: slots.__setitem__(slot, view(slots[source], *window))
            case Launch(kernel, used):
                return self.launcher(kernel, used, sizes)
            case LaunchBatch(launches):
                launchers = self.batch_launchers(launches, sizes)

                def launch_all(slots: Slots) -> None:
                    for launch in launchers:
                        launch(slots)

                return launch_all
            case LibraryCall():
                return self.library_caller(step)
            case Constant(slot, spelling):
                number = Literal(spelling).value
                return lambda slots: slots.__setitem__(slot, number)
            case Draw(seed, offset):

                def draw(slots: Slots) -> None:
                    slots[seed], slots[offset] = report(self.draw())

                return draw
            case Communicate():
                return self.communicator(step, sizes)
            case Release(dead):

                def release(slots: Slots) -> None:
                    for slot in dead:
                        slots[slot] = None

                return release


def evaluated(values: Sequence[Expr], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(value.evaluate(sizes) for value in values)
