"""Runs a system in its own process, which is replaced if a measure crashes, hangs or spoils it."""

import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from benchmarks.measures import Figures
from benchmarks.results import Row
from benchmarks.systems import SYSTEMS

Measure = Callable[..., Figures]
_CACHES = ("FUSER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_ENVIRONMENT = {
    "CUDA_CACHE_DISABLE": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # CUDA must not start before the fork
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_ONE_PROCESS_EACH = {"FUSER_COMPILE_HELPERS": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
"""The other cores belong to other workers. The user's own settings take precedence."""
_PRELOADED = ["benchmarks.worker", "torch._dynamo", "torch._functorch.aot_autograd"]


@cache
def _server() -> Any:
    """Workers are forked from a process that has imported torch, so that they start quickly."""
    os.environ.update(_ONE_PROCESS_EACH | os.environ | _ENVIRONMENT)
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(_PRELOADED)
    return server


class Worker:
    def __init__(self, system: str, caches: Path, limit: float, checkout: Path | None) -> None:
        """A measure may take `limit` seconds. `checkout` has another version of the compiler."""
        self.system, self._limit, self._settings = system, limit, (system, caches, checkout)
        self._start()

    def measure(self, measure: Measure, keeps_memory: bool = False, **arguments: Any) -> Row:
        """Returns the figures that the measure yielded and, under `failed`, what stopped it."""
        figures: Row = {}
        if not self._process.is_alive():
            self._start()
        try:
            self._pipe.send((measure, arguments, keeps_memory))
            while self._pipe.poll(self._limit):
                if (more := self._pipe.recv()) is None:
                    return figures
                figures |= more
            cause = f"it took over {self._limit:.0f} s"
        except (EOFError, OSError):
            self._process.join()
            cause = f"the process ended with status {self._process.exitcode}"
        self.stop()
        return {"failed": cause} | figures

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        self._pipe, child_pipe = _server().Pipe()
        self._process = _server().Process(target=_serve, args=(child_pipe, *self._settings))
        self._process.start()
        child_pipe.close()


def _serve(pipe: Connection, name: str, caches: Path, checkout: Path | None) -> None:
    os.environ.update({cache: str(caches / cache) for cache in _CACHES})  # first calls are cold
    if checkout:
        _import_compiler_from(checkout)
    limits = torch._dynamo.config  # a worker keeps every case that it has compiled
    limits.recompile_limit = limits.accumulated_recompile_limit = 1000
    system = SYSTEMS[name]()
    torch.rand(1, device="cuda").item()
    while True:
        measure, arguments, keeps_memory = pipe.recv()
        try:
            for figures in measure(system, **arguments):
                pipe.send(figures)
        except Exception as error:  # one failure must not end the comparison
            traceback.print_exc(limit=-4)
            pipe.send({"failed": f"{type(error).__name__}: {error}"[:400]})
        try:
            if not keeps_memory:
                torch.cuda.empty_cache()
            torch.rand(1, device="cuda").item()
        except RuntimeError:  # a faulting kernel or a failed capture has spoiled the context
            os._exit(1)
        pipe.send(None)


def _import_compiler_from(checkout: Path) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == "fuser_mlir"]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
