"""`fd.explain`: finds what would run a definition, and has that explained."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fuser_mlir.errors import FuserError
from fuser_mlir.explanation import Explanation, explain
from fuser_mlir.frontend.executor_cache import FusionExecutorCache, flattened
from fuser_mlir.frontend.scheduling.kernel_executor import WholeFusionExecutor, scheduled_executor

if TYPE_CHECKING:
    from fuser_mlir.frontend.definition import FusionDefinition


def explain_definition(fd: FusionDefinition, inputs: Sequence[Any], device: object) -> Explanation:
    cache = _cache_of(fd)
    executor, parameters = cache._executor, None
    try:
        if isinstance(executor, WholeFusionExecutor):
            parameters = executor._parameters or executor.choose(inputs, device)
        return explain(executor, flattened(inputs), device, parameters)
    except FuserError as error:
        cache._reword(error, inputs, device)
        raise


def _cache_of(fd: FusionDefinition) -> FusionExecutorCache:
    """A definition that has not run stays free to use either `execute` or `manual_execute`."""
    if fd._subclass_runner(override_user_schedule=False) or hasattr(fd, "fec"):
        return fd._current_cache()
    if hasattr(fd, "ke") or fd._recording.heuristics is not None:
        return FusionExecutorCache._around(fd.fusion, scheduled_executor(fd.fusion))
    return FusionExecutorCache(fd.fusion)
