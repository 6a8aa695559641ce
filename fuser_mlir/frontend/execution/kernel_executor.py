"""`fd.ke` runs a fusion as one kernel, and checks the launch that a script expects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuser_mlir.errors import FuserError, ScheduleError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.fusion.graph import Fusion
from fuser_mlir.frontend.fusion.inputs import flattened
from fuser_mlir.frontend.fusion.parameters import (
    CompileParams,
    HeuristicParams,
    LaunchParams,
    SchedulerType,
)
from fuser_mlir.frontend.fusion.single_kernel import (
    scheduled_executor,
)
from fuser_mlir.runtime.execution.executor import Executor


class KernelExecutor:
    """Runs a fusion exactly as it is scheduled. With no schedule, one thread does everything."""

    def __init__(self) -> None:
        self._executor: Executor | None = None
        self._device: object = None
        self._choice: object = None

    def compile(
        self,
        fusion: Fusion,
        args: Sequence[Any] = (),
        launch_constraints: LaunchParams | None = None,
        compile_params: CompileParams | None = None,
        scheduler_type: SchedulerType = SchedulerType.none,
    ) -> None:
        """Takes the fusion as it is now. Without `args`, the code is made by the first `run`."""
        chosen = fusion._recording.heuristics
        if scheduler_type not in (SchedulerType.none, chosen and chosen.scheduler_type):
            raise ScheduleError(f"the fusion was not given to the {scheduler_type.name} scheduler")
        self._executor, self._choice = scheduled_executor(fusion._recording), _choice(chosen)
        self._device = compile_params and compile_params.device
        if args:
            self._check(flattened(args), launch_constraints, compile_params)

    def run(
        self,
        args: Sequence[Any],
        launch_constraints: LaunchParams | None = None,
        compile_params: CompileParams | None = None,
    ) -> list[Any]:
        """Runs the kernel that `compile` made, and returns its outputs."""
        if self._executor is None:
            raise FuserError("the KernelExecutor has no fusion: call compile first")
        args = flattened(args)
        if compile_params or launch_constraints:
            self._check(args, launch_constraints, compile_params)
        return self._executor.run(args, self._device_for(compile_params))

    def is_compiled(self) -> bool:
        """Tells whether `compile` has been given a fusion."""
        return self._executor is not None

    def is_programmatic_dependent_launch_enabled(self) -> bool:
        """Returns `False`, because only the CUDA graphs of torch.compile launch in that way."""
        return False

    def _is_current(self, chosen: HeuristicParams | None) -> bool:
        return self.is_compiled() and self._choice == _choice(chosen)

    def _device_for(self, options: CompileParams | None) -> object:
        return self._device if options is None or options.device is None else options.device

    def _check(
        self, args: Sequence[Any], launch: LaunchParams | None, options: CompileParams | None
    ) -> None:
        assert self._executor is not None
        if options:
            options._check()
        is_narrow = options is not None and options.index_type is DataType.Int32
        if launch not in (None, LaunchParams()) or not options or is_narrow:
            call = self._executor.resolve(args, self._device_for(options))
            for kernel in call.plan.kernels:
                (launch or LaunchParams())._check(kernel.block, kernel.grid_for(call.sizes))
                if is_narrow and kernel.index_bits > 32:
                    raise ScheduleError("index_type is Int32, but these sizes need 64-bit indices")


def _choice(chosen: HeuristicParams | None) -> object:
    return chosen and (chosen.scheduler_type, chosen._edited())
