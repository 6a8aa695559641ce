"""`fd.fec` compiles a definition for each kind of input, and answers questions about the result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.text import print_module
from fuser_mlir.errors import FuserError
from fuser_mlir.explanation import Explanation, explain
from fuser_mlir.frontend.execution.options import check_device_kind, check_options
from fuser_mlir.frontend.execution.schedule_choice import module_to_execute
from fuser_mlir.frontend.fusion.graph import Fusion
from fuser_mlir.frontend.fusion.inputs import flattened
from fuser_mlir.frontend.fusion.single_kernel import WholeFusionExecutor
from fuser_mlir.frontend.values.meshes import Sharding
from fuser_mlir.runtime.checks.index_check import IndexRangeCheck
from fuser_mlir.runtime.execution.executor import Call, Executor
from fuser_mlir.runtime.execution.sharded import ShardedExecutor, executor_for
from fuser_mlir.runtime.timing.autotuning import tune


class FusionExecutorCache:
    """Compiles a fusion, as it is now, for each kind of input that it meets."""

    def __init__(self, fusion: Fusion) -> None:
        if not Subgraph.of(fusion._recording.function).outputs:
            raise NotImplementedError("the definition has no outputs")
        self._fusion = fusion
        module, approximate = (
            module_to_execute(fusion._recording.module),
            fusion._recording.approximate,
        )
        self._executor = executor_for(module, approximate, fusion._recording.is_array_code)
        self._executor.signature.checks = tuple(fusion._recording.checks)
        if fusion._recording.autotune and not self._executor.takes_shards:  # ranks would deadlock
            self._executor.tuner = tune

    @classmethod
    def _from_executor(cls, fusion: Fusion, executor: Executor) -> Self:
        cache = cls.__new__(cls)
        cache._fusion, cache._executor = fusion, executor
        return cache

    def fusion(self) -> Fusion:
        """Returns the fusion that this cache was made from."""
        return self._fusion

    def execute(
        self,
        inputs: Sequence[Any],
        device: object = None,
        _enable_options: Sequence[str] = (),
        _disable_options: Sequence[str] = (),
    ) -> list[Any]:
        """Runs the fusion, and first compiles it if no plan serves these inputs."""
        if _enable_options or _disable_options:
            check_options(_enable_options, _disable_options)
        try:
            return self._executor.run(flattened(inputs), device)
        except FuserError as error:
            self._reword(error, inputs, device)
            raise

    def _reword(self, error: FuserError, inputs: Sequence[Any], device: object) -> None:
        """Puts an error of a call in the script's terms."""
        check_device_kind(device)
        if error.location is not None:
            _, sizes = self._executor.bind(flattened(inputs), device)
            self._fusion._recording.reword(error, sizes)

    def _explain(
        self, inputs: Sequence[Any], device: object, names: Sequence[str] = ()
    ) -> Explanation:
        executor, parameters = self._executor, None
        try:
            if isinstance(executor, WholeFusionExecutor):
                parameters = executor._parameters or executor.choose(inputs, device)
            return explain(executor, flattened(inputs), device, parameters, names)
        except FuserError as error:
            self._reword(error, inputs, device)
            raise

    @cached_property
    def _index_check(self) -> IndexRangeCheck:
        return IndexRangeCheck(self._executor.module)

    def _check_indices(self, inputs: Sequence[Any], device: object = None) -> None:
        """Raises if an index tensor would be out of range for these inputs."""
        self._index_check.run(flattened(inputs), device)

    def is_compiled(self, inputs: Sequence[Any], device: object = None) -> bool:
        """Tells whether the cache already has a plan that serves these inputs."""
        placement, sizes = self._executor.bind(flattened(inputs), device)
        return self._executor.plans.find(placement.backend.target, sizes) is not None

    def get_output_shardings(self) -> list[Sharding]:
        """Returns how the latest run spread each output over devices.

        Without a mesh the list is empty.
        """
        if not isinstance(self._executor, ShardedExecutor):
            return []
        return [Sharding(sharding) for sharding, _ in self._executor.latest_outputs()]

    def get_cuda_kernel(
        self, inputs: Sequence[Any], intrinsic_code: bool = False, device: object = None
    ) -> str:
        """Returns the source of each kernel that these inputs launch.

        It is always complete in itself.
        """
        return _cuda(self._executor.resolve(flattened(inputs), device))

    def get_scheduled_ir(
        self, inputs: Sequence[Any], tensor_transforms: bool = False, device: object = None
    ) -> str:
        """Returns the segments with their schedules, whose transforms the IR always shows."""
        placement, sizes = self._executor.bind(flattened(inputs), device)
        return print_module(self._executor.lower(placement.backend.device, sizes, "apply-choices"))

    def get_most_recent_cuda_kernel(self) -> str:
        """Returns the source of each kernel that the latest call launched."""
        return _cuda(self._latest())

    def get_most_recent_scheduled_ir(self, tensor_transforms: bool = False) -> str:
        """Returns the segments of the latest call, with their schedules."""
        placement, plan, sizes = self._latest()
        given = {name: size for name, size in sizes.items() if name not in plan.definitions}
        return print_module(self._executor.lower(placement.backend.device, given, "apply-choices"))

    def _latest(self) -> Call:
        if self._executor.latest is None:
            raise FuserError("the fusion has not run yet")
        return self._executor.latest


def _cuda(call: Call) -> str:
    return "\n".join(kernel.source for kernel in call.plan.kernels)
