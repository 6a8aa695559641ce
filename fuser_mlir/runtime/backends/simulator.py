"""Runs plans on the simulator, with NumPy arrays."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, DType
from fuser_mlir.runtime.arrays.copies import empty_strided
from fuser_mlir.runtime.arrays.kinds import flat_view, strided_view
from fuser_mlir.runtime.backends.base import Action, Backend, Run, Slots
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.plans.plan import Plan
from fuser_mlir.runtime.plans.plan_cache import Target
from fuser_mlir.simulator import GlobalBuffer, SimulationError, simulate
from fuser_mlir.target.device import Device

_MAX_RESIDENT_BLOCKS = 32


class SimulatedArray(NamedTuple):
    array: Any
    buffer: GlobalBuffer


class SimulatorBackend(Backend):
    name = "simulator"
    is_simulated = True
    max_multiplications = 1 << 26
    """A larger product goes to NumPy, since its kernel would run for many seconds."""

    def __init__(self, device: Device) -> None:
        self.device = device

    @property
    def target(self) -> Target:
        return Target(self.device._replace(max_multiplications=self.max_multiplications), True)

    def allocator(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
    ) -> Callable[[], Any]:
        def allocate() -> SimulatedArray:
            array = empty_strided(shape, strides, dtype)
            return SimulatedArray(array, GlobalBuffer(flat_view(array), 0, initialized=False))

        return allocate

    def view(
        self, source: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
    ) -> Any:
        return source._replace(array=strided_view(source.array, shape, strides, offset))

    def to_host(self, array: Any) -> Any:
        return _unwrap("a library call's operand", array)

    def fill(self, array: Any, values: Any) -> None:
        array.array[...] = convert(values, DTYPE_BY_NUMPY[array.array.dtype])
        array.buffer.written = None

    def as_bytes(self, array: Any, length: int, is_written: bool) -> Any:
        if is_written:
            array.buffer.written = None
        flat = flat_view(_unwrap("a collective's operand", array))
        return sys.modules["torch"].from_numpy((flat if is_written else flat.copy()).view(np.uint8))

    def launcher(
        self, kernel: KernelImage, slots: Sequence[int], sizes: Mapping[str, int]
    ) -> Action:
        grid, ir, device = kernel.grid_for(sizes), kernel.ir, self.device
        assert ir is not None
        if kernel.is_cooperative:
            by_memory = device.shared_bytes // max(kernel.shared_bytes, 1)
            per_multiprocessor = min(
                device.resident_threads // kernel.threads, by_memory, _MAX_RESIDENT_BLOCKS
            )
            kernel.check_resident(grid, per_multiprocessor * device.multiprocessors)
        numbers = [sizes[name] for name in kernel.size_names]

        def action(values: Slots) -> None:
            given = (values[slot] for slot in slots)
            simulate(
                ir,
                grid,
                [*(v.buffer if isinstance(v, SimulatedArray) else v for v in given), *numbers],
                sizes,
            )

        return action

    def prepare(self, plan: Plan, sizes: Mapping[str, int]) -> Run:
        simulated = super().prepare(plan, sizes)

        def run(inputs: Sequence[Any]) -> list[Any]:
            outputs = simulated([_wrap(x) if isinstance(x, np.ndarray) else x for x in inputs])
            return [
                _unwrap(f"output {position}", output) for position, output in enumerate(outputs)
            ]

        return run


def _wrap(array: Any) -> SimulatedArray:
    return SimulatedArray(
        array, GlobalBuffer(flat_view(array), array.ctypes.data, initialized=True)
    )


def _unwrap(description: str, output: Any) -> Any:
    if not isinstance(output, SimulatedArray):
        return output
    array, written = output.array, output.buffer.written
    if written is not None and array.size:
        start = (array.ctypes.data - output.buffer.data.ctypes.data) // array.itemsize
        strides = [stride // array.itemsize for stride in array.strides]
        if not np.lib.stride_tricks.as_strided(written[start:], array.shape, strides).all():
            raise SimulationError(f"some elements of {description} were never written")
    return array
