"""The methods of `FusionDefinition` in older versions of nvFuser, and its subclass protocol."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.descriptors import Flags, compute_tensor_descriptor
from fuser_mlir.frontend.executor_cache import FusionExecutorCache
from fuser_mlir.frontend.scheduling.kernel_executor import scheduled_executor
from fuser_mlir.frontend.values import Val

if TYPE_CHECKING:
    from fuser_mlir.frontend.definition import FusionDefinition

Runner = Callable[[Sequence[Any], object], Any]


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> Flags:
    """The first result of `compute_tensor_descriptor`."""
    return compute_tensor_descriptor(sizes, strides)[0]


class OldDefinition:
    """A subclass may have `definition`, and `schedule` or `multidevice_schedule`."""

    _unscheduled: FusionExecutorCache | None = None
    _sharded: FusionExecutorCache | None = None

    @property
    def _fd(self) -> FusionDefinition:
        return self  # pyright: ignore[reportReturnType]

    def define_constant(self, value: Number, dtype: DataType | None = None) -> Val:
        return self._fd.define_scalar(value, dtype)

    def fusion_ir(self) -> str:
        self._call_definition()
        return self._fd.fusion.print_math()

    def cuda_code_for(self, inputs: Sequence[Any], intrinsic_code: bool = False) -> str:
        return self._current_cache().get_cuda_kernel(inputs, intrinsic_code)

    def last_cuda_code(self, intrinsic_code: bool = False) -> str:
        return self._current_cache().get_most_recent_cuda_kernel()

    def scheduled_fusion_ir_for(
        self, inputs: Sequence[Any], tensor_transforms: bool = False
    ) -> str:
        return self._current_cache().get_scheduled_ir(inputs, tensor_transforms)

    def last_scheduled_fusion_ir(self, tensor_transforms: bool = False) -> str:
        return self._current_cache().get_most_recent_scheduled_ir(tensor_transforms)

    def _current_cache(self) -> FusionExecutorCache:
        self._subclass_runner(override_user_schedule=False)
        fd = self._fd
        if self._sharded or not (hasattr(fd, "ke") or self._unscheduled):
            return self._sharded or fd._compiled()
        executor = fd.ke._executor if hasattr(fd, "ke") else None
        return FusionExecutorCache._around(fd.fusion, executor or scheduled_executor(fd.fusion))

    def _call_definition(self) -> None:
        define = getattr(self, "definition", None)
        if callable(define) and self._fd._recording.is_empty:
            with self._fd:
                define()

    def _subclass_runner(self, override_user_schedule: bool) -> Runner | None:
        """How to run a subclass that has a schedule. Its first run calls the method."""
        self._call_definition()
        shard = getattr(self, "multidevice_schedule", None)
        schedule, fd = shard or getattr(self, "schedule", None), self._fd
        if not callable(schedule):
            return None
        if self._unscheduled is None:
            unscheduled = FusionExecutorCache(fd.fusion)
            with fd:
                schedule()
            self._unscheduled = unscheduled
        if override_user_schedule:
            return self._unscheduled.execute
        if shard is None:
            return lambda inputs, device: fd.manual_execute(inputs, device=device)
        cache = self._sharded = self._sharded or FusionExecutorCache(fd.fusion)
        return lambda inputs, device: (cache.execute(inputs, device), cache.get_output_shardings())
