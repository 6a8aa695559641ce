"""Launches after which the host waits, and raises for a bad index that the kernel met.

Such a kernel fails no assertion, which would end the process's use of the GPU.
"""

import struct
import threading
from collections.abc import Mapping, Sequence

from fuser_mlir.lowering.cuda.index_checks import RECORD, RECORD_FORMAT
from fuser_mlir.runtime.backends.base import Action, Slots
from fuser_mlir.runtime.cuda.driver import Gpu, checked
from fuser_mlir.runtime.cuda.kernel_image import KernelImage
from fuser_mlir.runtime.cuda.launch import launcher

_ARMED = struct.pack(RECORD_FORMAT, 1, 0, 0, 0, 0)
_LOCK = threading.Lock()
"""All threads that launch a kernel share its one record."""


def polled_launcher(
    gpu: Gpu, kernel: KernelImage, sizes: Mapping[str, int], slots: Sequence[int]
) -> Action:
    """Works on the legacy default stream, with which the copies of the record are ordered."""
    launch = launcher(gpu, kernel, sizes, slots, lambda: 0, is_polled=True)
    with gpu.current() as cuda:
        module = checked(cuda.cuFuncGetModule(gpu.function(kernel, is_polled=True)))
        address = checked(cuda.cuModuleGetGlobal(module, RECORD.encode()))

    def launch_and_poll(values: Slots) -> None:
        record = bytearray(_ARMED)
        with _LOCK, gpu.current() as cuda:
            checked(cuda.cuMemcpyHtoD(address, record, len(record)))
            launch(values)
            checked(cuda.cuMemcpyDtoH(record, address, len(record)))
        _, is_taken, index, size, site = struct.unpack(RECORD_FORMAT, record)
        if is_taken:
            raise kernel.index_sites[site].out_of_range(index, size)

    return launch_and_poll
