"""Compiles a graph's fusions on other threads, while its first call starts."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

_THREADS = 6
"""This many threads let NVRTC keep up with lowering. More would delay the first fusions."""
_unfinished: set[Future[object]] = set()


def start_compiles(jobs: Iterable[Callable[[], object]]) -> None:
    """Only a fusion's first call waits for its thread, and repeats a compile that failed there."""
    threads = ThreadPoolExecutor(_THREADS, "fuser-mlir")
    for job in jobs:
        _unfinished.add(future := threads.submit(job))
        future.add_done_callback(_unfinished.discard)
    threads.shutdown(wait=False)


def finish_compiles() -> None:
    wait(_unfinished.copy())
