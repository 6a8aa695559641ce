"""Shows one line on a terminal that says what a long task is doing.

Nothing is written unless standard error is a terminal and the task has lasted a while. All threads
share the line. Child processes leave it to their parent.

A terminal with `TERM=dumb` gets nothing either.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TextIO

DELAY, _INTERVAL = 1.0, 0.1
"""These are the seconds before the line appears, and between its updates."""
_CLEAR = "\r\x1b[K"


@dataclass(eq=False)
class Task:
    """Describes work in progress. Changing `detail` or `done` is cheap, as it prints nothing."""

    title: str
    total: int = 0
    done: int = 0
    detail: str = ""
    thread: int = field(default_factory=threading.get_ident)
    began: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        count = f" {min(self.done + 1, self.total)}/{self.total}" if self.total else ""
        return self.title + count + (f": {self.detail}" if self.detail else "")


class _Line:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._tasks: list[Task] = []
        self._drawn_on: TextIO | None = None
        self._has_ticker = False

    def add(self, task: Task) -> None:
        with self._lock:
            self._tasks.append(task)
            if not self._has_ticker:
                threading.Thread(target=self._tick, name="fuser-progress", daemon=True).start()
                self._has_ticker = True

    def remove(self, task: Task) -> None:
        with self._lock:
            self._tasks = [other for other in self._tasks if other is not task]
            if not self._is_due():
                self._clear()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self._lock:
            self._clear()
            yield

    def _is_due(self) -> bool:
        return bool(self._tasks) and time.monotonic() - self._tasks[0].began >= DELAY

    def _tick(self) -> None:
        while True:
            time.sleep(_INTERVAL)
            with self._lock:
                if not self._tasks:
                    self._has_ticker = False
                    return
                if self._is_due():
                    self._draw()

    def _draw(self) -> None:
        """Draws the oldest task with its subtasks, and the number of other busy threads."""
        oldest, stream = self._tasks[0], sys.stderr
        text = " > ".join(str(task) for task in self._tasks if task.thread == oldest.thread)
        if others := len({task.thread for task in self._tasks}) - 1:
            text += f" (and {others} more)"
        text = f"fuser-mlir [{time.monotonic() - oldest.began:.0f} s] {text}"
        with suppress(OSError, ValueError):  # the terminal is gone, and the work goes on
            width = os.get_terminal_size(stream.fileno()).columns or 80
            # A line that wrapped could not be cleared, so each character must take one column.
            plain = "".join(c if " " <= c <= "~" else "?" for c in text[: width - 1])
            self._drawn_on = stream
            print(_CLEAR + plain, end="", file=stream, flush=True)

    def _clear(self) -> None:
        stream, self._drawn_on = self._drawn_on, None
        if stream is not None:
            with suppress(OSError, ValueError):
                print(_CLEAR, end="", file=stream, flush=True)


_line = _Line()
os.register_at_fork(after_in_child=_line.__init__)  # the ticker, which may hold the lock, is gone


@contextmanager
def progress(title: str, total: int = 0) -> Iterator[Task]:
    """Shows a task while the block runs. With a `total`, the line counts its steps."""
    task = Task(title, total)
    if not _is_watched():
        yield task
        return
    _line.add(task)
    try:
        yield task
    finally:
        _line.remove(task)


def say(*values: object, file: TextIO | None = None) -> None:
    """Prints text during a task, without running into the progress line."""
    with _line.cleared():
        print(*values, file=file, flush=True)


def _is_watched() -> bool:
    try:
        is_terminal = sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False
    is_child = multiprocessing.parent_process() is not None
    return is_terminal and os.environ.get("TERM") != "dumb" and not is_child
