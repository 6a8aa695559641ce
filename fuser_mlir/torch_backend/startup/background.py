"""Compiles a graph's fusions on other threads, while its first call starts."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from fuser_mlir.runtime.execution.helpers import most_helpers

_THREADS = 6
"""This many threads, and one for each helper process, let NVRTC keep up with lowering."""
_unfinished: set[Future[object]] = set()


def start_compiles(jobs: Iterable[Callable[[], object]]) -> None:
    """Only a fusion's first call waits for its thread, and repeats a compile that failed there."""
    threads = ThreadPoolExecutor(_THREADS + most_helpers(), "fuser-mlir")
    for job in jobs:
        _unfinished.add(future := threads.submit(job))
        future.add_done_callback(_unfinished.discard)
    threads.shutdown(wait=False)


def finish_compiles() -> None:
    wait(_unfinished.copy())
