"""The processes of a run take turns on the GPU, so that none disturbs another's timings."""

import faulthandler
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Turns:
    """Shares the GPU through file locks, which a crash releases.

    A process whose turn outlasts the limit is ended.
    """

    def __init__(self, folder: Path, limit_seconds: float) -> None:
        self._queue, self._turn = (open(folder / name, "a") for name in ("queue", "turn"))
        self._limit = limit_seconds
        self._waited = 0.0

    def clock(self) -> float:
        """Seconds, less those spent waiting for a turn."""
        return time.perf_counter() - self._waited

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._take()
        try:
            yield
        finally:
            fcntl.flock(self._turn, fcntl.LOCK_UN)
            faulthandler.cancel_dump_traceback_later()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Lets the others use the GPU during this process's turn, while it needs only the CPU."""
        fcntl.flock(self._turn, fcntl.LOCK_UN)
        try:
            yield
        finally:
            self._take()

    def _take(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        start = time.perf_counter()
        fcntl.flock(self._queue, fcntl.LOCK_EX)  # whoever had the last turn cannot barge in
        fcntl.flock(self._turn, fcntl.LOCK_EX)
        fcntl.flock(self._queue, fcntl.LOCK_UN)
        self._waited += time.perf_counter() - start
        faulthandler.dump_traceback_later(self._limit, exit=True)
