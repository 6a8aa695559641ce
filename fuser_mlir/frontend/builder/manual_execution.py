"""Supplies the methods of `FusionDefinition` that run a manual schedule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fuser_mlir.analysis.shardings import is_multi_device
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.execution.kernel_executor import KernelExecutor
from fuser_mlir.frontend.fusion import graph as public
from fuser_mlir.frontend.fusion.inputs import flattened
from fuser_mlir.frontend.fusion.parameters import CompileParams, HeuristicParams
from fuser_mlir.frontend.recording import Recording
from fuser_mlir.frontend.scheduling import schedule
from fuser_mlir.runtime.checks.validation import run_and_compare


class ManualExecution:
    sched = schedule
    ke: KernelExecutor
    _recording: Recording

    if TYPE_CHECKING:

        @property
        def fusion(self) -> public.Fusion: ...

    def manual_execute(
        self,
        inputs: Sequence[Any],
        heuristic_params: HeuristicParams | None = None,
        *,
        device: object = None,
    ) -> list[Any]:
        """Runs one kernel, exactly as scheduled. With no schedule, one thread does everything."""
        if hasattr(self, "fec"):
            raise AssertionError("a definition that has used execute cannot use manual_execute")
        if not Subgraph.of(self._recording.function).outputs:
            raise NotImplementedError("the definition has no outputs")
        if heuristic_params is not None:
            if not isinstance(heuristic_params, HeuristicParams):
                raise TypeError(f"expected HeuristicParams, not {heuristic_params!r}")
            self._recording.heuristics = heuristic_params
        if not hasattr(self, "ke"):
            self.ke = KernelExecutor()
        if not self.ke._is_current(chosen := self._recording.heuristics):
            self.ke.compile(self.fusion)
        options = chosen.cparams if chosen else None
        if device is not None:
            options = replace(options or CompileParams(), device=device)
        return self.ke.run(inputs, chosen and chosen.lparams, options)

    def manual_validate(
        self,
        inputs: Sequence[Any],
        reference_outputs: Sequence[Any] | None = None,
        *,
        device: object = None,
    ) -> list[Any]:
        """Calls `manual_execute`, and compares the outputs as `validate` does."""
        if is_multi_device(self._recording.function):
            raise FuserError("a fusion with a device mesh is checked by validate")
        outputs, problem = run_and_compare(
            self._recording.function,
            flattened(inputs),
            lambda: self.manual_execute(inputs, device=device),
            reference_outputs,
        )
        if problem:
            raise AssertionError(problem)
        return outputs

    def _refuse_if_manual(self) -> None:
        if hasattr(self, "ke"):
            raise AssertionError("a definition that has used manual_execute cannot use execute")
