"""Lowers fusions in helper processes while this one is busy lowering another.

Lowering is Python, so threads cannot share it. A helper reads requests from its standard input, and
answers each with a line that holds the plan, or `null`. It ends once it has been idle for a while.
Whatever fails there is lowered again here, where an error can point at the user's code.
"""

import os
import queue
import select
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.execution.compiler import Compiler
from fuser_mlir.runtime.plans.disk_cache import COMPILER_DIGEST
from fuser_mlir.runtime.plans.gc_pause import without_garbage_collection
from fuser_mlir.runtime.plans.plan import Hints, Plan
from fuser_mlir.runtime.plans.serialization import dumps, loads
from fuser_mlir.target.device import Device

_MOST_BY_DEFAULT = 8
_PATIENCE, _IDLE_SECONDS = 0.2, 60
"""A fusion waits the first of these for its turn before it starts a helper."""
_GREETING = f"{COMPILER_DIGEST}\n".encode()
"""A helper is used only if it has read the same source files as this process."""
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

Helper = tuple[IO[bytes], IO[bytes]]
"""These are the pipes to a helper and from it."""


def most_helpers() -> int:
    if not (text := os.environ.get("FUSER_COMPILE_HELPERS")):
        return min(len(os.sched_getaffinity(0)) // 2, _MOST_BY_DEFAULT)
    if not text.isdecimal():
        raise FuserError(f"FUSER_COMPILE_HELPERS is {text!r}, and must be a number such as 0 or 4")
    return int(text)


class _Pool:
    def __init__(self) -> None:
        self._idle = queue.LifoQueue[Helper | None]()
        self._idle.put(None)  # this stands for the process itself
        self._lock, self._count = threading.Lock(), 0

    def lower(self, request: Callable[[], bytes], here: Callable[[], Plan]) -> Plan:
        helper = self._take()
        if helper is None:
            try:
                return here()
            finally:
                self._idle.put(None)
        plan = None
        with suppress(Exception):
            plan = loads(self._ask(helper, request))
        return plan or here()

    def _ask(self, helper: Helper, request: Callable[[], bytes]) -> bytes:
        """A helper whose answer is not read whole, as after an interrupt, is ended."""
        answer = b""
        try:
            helper[0].write(request() + b"\n")
            helper[0].flush()
            answer = helper[1].readline()
            return answer
        finally:
            if answer.endswith(b"\n"):
                self._idle.put(helper)
            else:
                for pipe in helper:
                    with suppress(OSError):
                        pipe.close()

    def _take(self) -> Helper | None:
        with suppress(queue.Empty):
            return self._idle.get(timeout=_PATIENCE)
        with self._lock:
            if self._count < most_helpers():
                self._count += 1
                threading.Thread(target=self._keep_helper, daemon=True).start()
        return self._idle.get()

    def _keep_helper(self) -> None:
        """A helper that cannot start stays counted, so that it is not tried again and again."""
        command, pipe = [sys.executable, "-c", _PROGRAM, *sys.path], subprocess.PIPE
        with (
            suppress(OSError),
            subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            ) as process,
        ):
            assert process.stdin and process.stdout
            if process.stdout.readline() == _GREETING:
                self._idle.put((process.stdin, process.stdout))
                process.wait()
                with self._lock:
                    self._count -= 1


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.__init__)


def lower_anywhere(
    compiler: Compiler, device: Device, sizes: Mapping[str, int], hints: Hints
) -> Plan:
    """Returns a plan for a GPU, from whichever process is free first."""

    def request() -> bytes:
        return dumps((print_module(compiler.module), compiler.pipeline, device, dict(sizes), hints))

    def here() -> Plan:
        return Plan.of(compiler.lower(device, sizes, hints=hints))

    return _pool.lower(request, here) if most_helpers() else here()


def serve() -> None:
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    answer = _GREETING
    while True:
        answers.write(answer)
        answers.flush()
        is_asked = select.select([requests], [], [], _IDLE_SECONDS)[0]
        if not is_asked or not (request := requests.readline()):
            return
        answer = dumps(_answer(request)) + b"\n"


@without_garbage_collection()
def _answer(request: bytes) -> Plan | None:
    with suppress(Exception):
        text, pipeline, device, sizes, hints = loads(request)
        module = Compiler(parse_module(text), pipeline).lower(device, sizes, hints=hints)
        return Plan.of(module).sources_only()
    return None
