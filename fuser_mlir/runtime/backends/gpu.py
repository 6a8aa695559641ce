"""Defines the base class of the backends that launch kernels on a GPU."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuser_mlir.runtime.backends.base import Action, Backend
from fuser_mlir.runtime.cuda.batch_launch import Member, batch_launchers
from fuser_mlir.runtime.cuda.driver import Gpu
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.cuda.launch import Submit, launcher
from fuser_mlir.runtime.plans.plan import Launch


class GpuBackend(Backend):
    address_of: Callable[[Any], int] | None = None
    """Returns an array's address. It is set only for arrays that have no `data_ptr()` method."""
    submit: Submit | None = None

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.name, self.device = gpu, gpu.name, gpu.device

    def stream_getter(self) -> Callable[[], int]:
        """Returns a function that gives the stream to launch on, by default the legacy stream."""
        return lambda: 0

    def is_capturing(self) -> bool:
        """The legacy stream answers with an error while a stream that it waits for is captured."""
        with self.gpu.current() as cuda:
            error, status = cuda.cuStreamIsCapturing(self.stream_getter()())
        return bool(error or status)

    def launcher(
        self, kernel: KernelImage, slots: Sequence[int], sizes: Mapping[str, int]
    ) -> Action:
        stream = self.stream_getter()
        return launcher(self.gpu, kernel, sizes, slots, stream, self.address_of, submit=self.submit)

    def batch_launchers(self, launches: Sequence[Launch], sizes: Mapping[str, int]) -> list[Action]:
        members = [
            Member(kernel.grid_for(sizes), [sizes[name] for name in kernel.size_names], slots)
            for kernel, slots in launches
        ]
        kernel, stream = launches[0].kernel, self.stream_getter()
        return batch_launchers(self.gpu, kernel, members, stream, self.address_of, self.submit)
