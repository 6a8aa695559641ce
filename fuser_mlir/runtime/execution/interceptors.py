"""Lets a tool, such as a profiler, run every call in place of the call's executor."""

from collections.abc import Callable, Sequence
from typing import Any

Interceptor = Callable[[Any, Sequence[Any], object], list[Any]]
"""An interceptor takes the executor, the inputs and the device, and returns the outputs."""

INTERCEPTORS: list[Interceptor] = []
"""The last one runs each call. While the list is empty, executors run their calls themselves."""
