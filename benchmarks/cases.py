"""Selects the fusions and programs to time, and the systems that run each."""

from collections.abc import Container, Iterator, Sequence
from fnmatch import fnmatch
from typing import Any, NamedTuple

from benchmarks import measures
from benchmarks.results import BACKEND, BASELINE, GALLERY_SYSTEMS, OURS, PROGRAM_SYSTEMS
from benchmarks.worker import Measure
from benchmarks.workloads import Shape

_FUSION_SYSTEMS = (OURS, BACKEND, BASELINE, "nvfuser", "inductor", "xla")
_UNTUNED = tuple(system for system in PROGRAM_SYSTEMS if system != "inductor_tuned")
_SYSTEMS = {
    **dict.fromkeys(measures.SUITES, _FUSION_SYSTEMS),
    "awkward": (OURS, BASELINE, "nvfuser", "xla"),  # Dynamo cannot trace most of its formulas
    "plain": (BACKEND, "eager"),  # Inductor leaves a plain product to cuBLAS too
    "attention": _UNTUNED,  # tuning does not keep Inductor from storing the scores
    "more_attention": _UNTUNED,
    "gallery": GALLERY_SYSTEMS,
}


class Case(NamedTuple):
    suite: str
    workload: str
    shape: Shape | None
    """A program has none."""
    systems: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.workload + (f"-{'x'.join(map(str, self.shape))}" if self.shape else "")

    @property
    def measure(self) -> Measure:
        return measures.kernels if self.shape else measures.program

    @property
    def arguments(self) -> dict[str, Any]:
        shape = {"shape": self.shape} if self.shape else {}
        return {"suite": self.suite, "workload": self.workload} | shape


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def select(suites: Sequence[str], patterns: Sequence[str], systems: Container[str]) -> list[Case]:
    every = (case for suite in suites for case in _cases(suite, systems))
    return [c for c in every if matches(c.workload, patterns) or matches(c.name, patterns)]


def _cases(suite: str, wanted: Container[str]) -> Iterator[Case]:
    systems = tuple(system for system in _SYSTEMS.get(suite, PROGRAM_SYSTEMS) if system in wanted)
    for name, workload in measures.SUITES.get(suite, {}).items():
        yield from (Case(suite, name, shape, systems) for shape in workload.shapes)
    for name, program in measures.PROGRAM_SUITES.get(suite, {}).items():
        yield Case(suite, name, None, tuple(s for s in systems if s != "expert" or program.expert))
