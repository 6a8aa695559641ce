"""Times fuser-mlir beside the peers that are installed, and updates docs/results.md."""

import argparse
import importlib.util
import json
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from fnmatch import fnmatch
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import torch

from benchmarks import measures, report, steps
from benchmarks.programs import Program
from benchmarks.results import BACKEND, OURS, PROGRAM_SYSTEMS, Row
from benchmarks.scaling import GRAPHS, compile_seconds
from benchmarks.systems import SYSTEMS
from benchmarks.worker import Worker
from fuser_mlir.progress import progress, say

_ALL_SUITES = ["host", *measures.SUITES, *measures.PROGRAM_SUITES, *steps.SUITES, "scaling"]
_SCALING_OPS = (500, 5000)
T = TypeVar("T")


def parse_options() -> argparse.Namespace:
    installed = [
        name
        for name in SYSTEMS
        if name not in ("expert", "jit") and importlib.util.find_spec(SYSTEMS[name].module)
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--systems", nargs="+", choices=installed, default=[n for n in installed if n != "eager"])
    add("--suites", nargs="+", choices=_ALL_SUITES, default=_ALL_SUITES)
    add("--cases", nargs="+", default=["*"], help="patterns such as rope or 'softmax-2048x*'")
    add("--results", type=Path, default=report.RESULTS, help="the file that rows are appended to")
    add("--page", type=Path, default=report.PAGE, help="the page whose tables are rewritten")
    add("--limit", type=float, default=60, help="seconds after which a case counts as hung")
    add("--together", type=int, default=1, help="how many models are compiled at once")
    options = parser.parse_args()
    if options.together < 1:
        parser.error("--together must be at least 1")
    has_programs = any(programs(suite, options.cases) for suite in measures.PROGRAM_SUITES)
    if not any(cases(measures.SUITES, options.cases)) and not (
        has_programs or any(matching(models, options.cases) for models in steps.SUITES.values())
    ):
        parser.error(f"no case matches {' or '.join(options.cases)}")
    if options.suites != ["scaling"] and not torch.cuda.is_available():
        parser.error("torch finds no GPU, and only `--suites scaling` runs without one")
    return options


def cases(suites: Any, patterns: list[str]) -> Iterator[dict[str, Any]]:
    for suite in suites:
        for name, workload in measures.SUITES.get(suite, {}).items():
            for shape in workload.shapes:
                full_name = _full_name(name, shape)
                if any(
                    fnmatch(name, pattern) or fnmatch(full_name, pattern) for pattern in patterns
                ):
                    yield {"suite": suite, "workload": name, "shape": shape}


def programs(suite: str, patterns: list[str]) -> dict[str, Program]:
    return matching(measures.PROGRAM_SUITES[suite], patterns)


def matching(listed: Mapping[str, T], patterns: list[str]) -> dict[str, T]:
    return {name: case for name, case in listed.items() if any(fnmatch(name, p) for p in patterns)}


def _full_name(workload: str, shape: Sequence[int]) -> str:
    return f"{workload}-{'x'.join(map(str, shape))}"


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._lock = options, threading.Lock()
        options.results.parent.mkdir(parents=True, exist_ok=True)

    def record(self, **row: Any) -> None:
        with self._lock, self._options.results.open("a") as results:
            print(json.dumps(row), file=results)
            say(*(f"{v:.4g}" if isinstance(v, float) else v for v in row.values()))

    def ask(self, worker: Worker, measure: Callable[..., measures.Figures], **case: Any) -> None:
        figures = worker.measure(measure, **case)
        self.record(system=worker.system, measure=measure.__name__, **case, **figures)

    def measure_on_gpu(self) -> None:
        options = self._options
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as end:

            def start(system: str) -> Worker:
                worker = Worker(system, Path(folder), options.limit)
                end.callback(worker.stop)
                return worker

            workers = [start(system) for system in options.systems]
            wants_costs = "host" in options.suites and OURS in options.systems
            fresh = start(OURS) if wants_costs else None
            with ThreadPoolExecutor(len(workers)) as threads:
                list(threads.map(self._measure_system, workers))
            if fresh:
                self.ask(fresh, measures.warm_start)
                self.ask(fresh, measures.row_counts)

    def measure_programs(self, suite: str) -> None:
        """Times the backend beside its peers. Inductor leaves a plain product to cuBLAS."""
        options, chosen = self._options, programs(suite, self._options.cases)
        wanted = {*options.systems, "eager", "expert"}
        wanted -= {"inductor"} if suite == "plain" else set()
        systems = [name for name in PROGRAM_SYSTEMS if name in wanted]

        def measure(system: str) -> None:
            names = [name for name, case in chosen.items() if system != "expert" or case.expert]
            if not names:
                return
            worker = Worker(system, Path(folder), options.limit)
            with ExitStack() as end, progress(f"{suite}, {system}", len(names)) as task:
                end.callback(worker.stop)
                for done, name in enumerate(names):
                    task.done, task.detail = done, name
                    self.ask(worker, measures.program, suite=suite, workload=name)

        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            ThreadPoolExecutor(len(systems)) as threads,
        ):
            list(threads.map(measure, systems))

    def measure_gallery(self) -> None:
        """Times `jit` beside both backends. Inductor compiles slowly, and so gets two processes."""
        options, names = self._options, list(programs("gallery", self._options.cases))
        shares = [
            ("jit", names),
            (BACKEND, names),
            ("inductor", names[1::2]),
            ("inductor", names[::2]),
        ]
        shares = [share for share in shares if share[0] in ("jit", *options.systems)]

        def measure(system: str, share: list[str]) -> None:
            worker = Worker(system, Path(folder), options.limit)
            with ExitStack() as end:
                end.callback(worker.stop)
                if share in (names, names[1::2]):  # first: a profiler makes launches cost more
                    self.ask(worker, measures.op_overhead)
                for name in share:
                    self.ask(worker, measures.program, suite="gallery", workload=name)

        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            ThreadPoolExecutor(len(shares)) as threads,
        ):
            list(threads.map(measure, *zip(*shares, strict=True)))

    def measure_models(self, suite: str, models: Sequence[str]) -> None:
        """All compile at once. The systems' rounds alternate, as a busy GPU's clock drifts."""
        with ExitStack() as end, progress(suite, len(models)) as task:
            workers: dict[tuple[str, str], Worker] = {}
            for job in product(models, steps.SETTINGS):
                folder = end.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                workers[job] = Worker("eager", Path(folder), 5 * self._options.limit)
                end.callback(workers[job].stop)

            def measure(what: Callable[..., measures.Figures], job: tuple[str, str]) -> Row:
                return workers[job].measure(what, model=job[0], setting=job[1])

            with ThreadPoolExecutor(len(workers)) as threads:
                firsts = threads.map(partial(measure, steps.first_step), workers)
                rows = dict(zip(workers, firsts, strict=True))
            for task.done, model in enumerate(models):
                own = {system: rows[model, system] for system in steps.SETTINGS}
                for _, (system, row) in product(range(steps.ROUNDS), own.items()):
                    if "failed" not in row:
                        more = measure(steps.later_steps, (model, system))
                        row |= more | {"ms": [*row.get("ms", ()), more.get("ms")]}
                for system, row in own.items():
                    workers[model, system].stop()
                    case = {"measure": "training", "suite": suite, "workload": model}
                    self.record(system=system, **case, **row | steps.compared(row, own["eager"]))

    def measure_scaling(self) -> None:
        compile_seconds("chain", 10)  # loads NVRTC
        with progress("scaling", len(GRAPHS) * len(_SCALING_OPS)) as task:
            for done, (graph, ops) in enumerate(product(GRAPHS, _SCALING_OPS)):
                task.done, task.detail = done, f"{graph} of {ops} ops"
                seconds = compile_seconds(graph, ops)
                self.record(system=OURS, measure="scaling", graph=graph, ops=ops, s=seconds)

    def _measure_system(self, worker: Worker) -> None:
        chosen = list(cases(self._options.suites, self._options.cases))
        with progress(worker.system, len(chosen)) as task:
            task.detail = "starting"
            if "failed" in worker.measure(measures.nothing):
                say(f"{worker.system} does not start, and is left out")
                return
            if "host" in self._options.suites:  # first: launches cost more once a profiler has run
                self.ask(worker, measures.call_overhead)
            self.ask(worker, measures.bandwidth)
            for done, case in enumerate(chosen):
                task.done, task.detail = done, _full_name(case["workload"], case["shape"])
                self.ask(worker, measures.kernels, **case)


def main() -> None:
    options = parse_options()
    run = Run(options)
    if not {"host", *measures.SUITES}.isdisjoint(options.suites):
        run.measure_on_gpu()
    for suite in measures.PROGRAM_SUITES:
        if suite in options.suites and suite != "gallery":
            run.measure_programs(suite)
    if "gallery" in options.suites:
        run.measure_gallery()
    for suite in (suite for suite in steps.SUITES if suite in options.suites):
        models = list(matching(steps.SUITES[suite], options.cases))
        for first in range(0, len(models), options.together):
            run.measure_models(suite, models[first : first + options.together])
    if "scaling" in options.suites:
        run.measure_scaling()
    report.publish(options.results, options.page)


if __name__ == "__main__":
    main()
