"""`fd.fec`: a definition's compiled forms, and what can be asked about them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.text import print_module
from fuser_mlir.frontend.multidevice import Sharding
from fuser_mlir.runtime.index_check import IndexCheck
from fuser_mlir.runtime.sharded_executor import ShardedExecutor, executor_for

_VECTORS = (list, tuple)


def flattened(inputs: Sequence[Any]) -> Sequence[Any]:
    """A list or tuple among the inputs is a vector of scalars."""
    for value in inputs:
        if issubclass(type(value), _VECTORS):  # `isinstance` is slow to refuse a torch tensor
            return [
                x for item in inputs for x in (item if isinstance(item, list | tuple) else [item])
            ]
    return inputs


class FusionExecutorCache:
    def __init__(self, module: ModuleOp, approximate: bool = True) -> None:
        self._executor = executor_for(module, approximate)

    def execute(self, inputs: Sequence[Any], device: object = None) -> list[Any]:
        return self._executor.run(flattened(inputs), device)

    @cached_property
    def _index_check(self) -> IndexCheck:
        return IndexCheck(self._executor.module)

    def check_indices(self, inputs: Sequence[Any], device: object = None) -> None:
        """Raises if an index tensor would be out of range for these inputs."""
        self._index_check.run(flattened(inputs), device)

    def is_compiled(self, inputs: Sequence[Any], device: object = None) -> bool:
        placement, sizes = self._executor.bind(flattened(inputs), device)
        return self._executor.find_plan(placement.backend.target, sizes) is not None

    def get_output_shardings(self) -> list[Sharding]:
        """How the latest run spread each output over devices. Without a mesh the list is empty."""
        if not isinstance(self._executor, ShardedExecutor):
            return []
        return [Sharding(sharding) for sharding, _ in self._executor.latest_outputs()]

    def get_cuda_kernel(
        self, inputs: Sequence[Any], intrinsic_code: bool = False, device: object = None
    ) -> str:
        """The source of each kernel that these inputs launch. It is always complete in itself."""
        plan = self._executor.resolve(flattened(inputs), device).plan
        return "\n".join(kernel.source for kernel in plan.kernels)

    def get_scheduled_ir(
        self, inputs: Sequence[Any], tensor_transforms: bool = False, device: object = None
    ) -> str:
        """The segments with their schedules, whose transforms the IR always shows."""
        placement, sizes = self._executor.bind(flattened(inputs), device)
        return print_module(self._executor.lower(placement.backend.device, sizes, "auto-schedule"))
