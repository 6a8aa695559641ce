"""Runs a system in its own process, which is replaced if a measure crashes, hangs or spoils it."""

import multiprocessing
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from benchmarks.measures import Figures
from benchmarks.systems import SYSTEMS
from benchmarks.turns import Turns

_SPAWN = multiprocessing.get_context("spawn")
_CACHES = ("FUSER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


class Worker:
    def __init__(self, system: str, folder: Path, limit_seconds: float) -> None:
        """The workers of a run share `folder`, which holds their locks and their disk caches."""
        self.system, self._settings = system, (system, folder, limit_seconds)
        self._start()

    def measure(self, measure: Callable[..., Figures], **arguments: Any) -> dict[str, Any]:
        """Returns the figures that the measure yielded and, under `failed`, what stopped it."""
        figures: dict[str, Any] = {}
        if not self._process.is_alive():
            self._start()
        try:
            self._pipe.send((measure, arguments))
            while (more := self._pipe.recv()) is not None:
                figures |= more
        except (EOFError, OSError):
            self._process.join()
            figures.setdefault("failed", f"the process ended with status {self._process.exitcode}")
        return figures

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _start(self) -> None:
        self._pipe, child_pipe = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_serve, args=(child_pipe, *self._settings))
        self._process.start()
        child_pipe.close()


def _serve(pipe: Connection, name: str, folder: Path, limit_seconds: float) -> None:
    os.environ.update({cache: str(folder / cache) for cache in _CACHES})  # first calls are cold
    os.environ.update(CUDA_CACHE_DISABLE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    turns = Turns(folder, limit_seconds)
    system = SYSTEMS[name](turns)
    torch.cuda.init()
    while True:
        measure, arguments = pipe.recv()
        with turns.taken():
            try:
                for figures in measure(system, **arguments):
                    pipe.send(figures)
            except Exception as error:  # one failure must not end the comparison
                traceback.print_exc(limit=-4)
                pipe.send({"failed": f"{type(error).__name__}: {error}"[:400]})
            try:
                _make_room()
            except RuntimeError:  # a faulting kernel or a failed capture has spoiled the context
                os._exit(1)
        pipe.send(None)


def _make_room() -> None:
    """Leaves most of the device's memory to the other workers, and tries that it still works."""
    free, total = torch.cuda.mem_get_info()
    if torch.cuda.memory_reserved() > total // 10 or free < total // 2:
        torch.cuda.empty_cache()
    torch.rand(1, device="cuda").item()
