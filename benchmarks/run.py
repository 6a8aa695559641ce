"""Measures the suites. Workers compile side by side, and then one at a time has the GPU."""

import json
import tempfile
import threading
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import product
from math import inf
from pathlib import Path
from typing import Any

from benchmarks import measures, steps
from benchmarks.cases import Case
from benchmarks.results import BACKEND, BASELINE, OURS, Row
from benchmarks.scaling import GRAPHS, compile_seconds
from benchmarks.systems import SYSTEMS
from benchmarks.worker import Measure, Worker
from fuser_mlir.progress import progress, say

Start = Callable[[str, str], Worker]
"""This starts a system's worker. Those that name the same folder share their disk caches."""
_SCALING_OPS = (500, 5000)
_LONE_FIRST_CALLS = {"products": "linear_gelu", "attention": "causal"}
_EAGER_STEPS_AT_ONCE = 4
"""More might not fit in the GPU's memory."""


class Run:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        options.results.parent.mkdir(parents=True, exist_ok=True)

    def measure_host(self, systems: Sequence[str]) -> None:
        """Times what the host does, while nothing else runs and before any profiler has."""
        with self._workers() as start:
            fresh = start(OURS, OURS)
            workers = {system: start(system, system) for system in systems}
            self._time_alone(workers.values(), measures.call_overhead)
            if OURS in systems:
                self._ask(fresh, measures.warm_start)
                for name in measures.ANY_ROWS:
                    self._ask(fresh, measures.row_counts, workload=name)
            for suite, name in _LONE_FIRST_CALLS.items() if BACKEND in systems else ():
                self._ask(workers[BACKEND], measures.first_call, suite=suite, workload=name)

    def measure_op_overhead(self, systems: Sequence[str]) -> None:
        with self._workers() as start:
            self._time_alone([start(system, system) for system in systems], measures.op_overhead)

    def _time_alone(self, workers: Collection[Worker], measure: Measure) -> None:
        _side_by_side(lambda worker: worker.measure(measure), workers)  # this compiles
        for worker in workers:
            self._ask(worker, measure)

    def measure_cases(self, cases: Sequence[Case]) -> None:
        """The systems' times for a case follow each other, as a busy GPU's clock drifts."""
        with self._workers() as start:
            compiled = self._compile(cases, start)
            card = start("eager", "eager").measure(measures.bandwidth)
            turns = list(product(range(self._options.passes), cases))
            with progress("timing", len(turns)) as task:
                for task.done, (done, case) in enumerate(turns):
                    task.detail = case.name
                    for system in case.systems:
                        worker, row = compiled[case, system]
                        if "failed" not in row:
                            _keep_faster(row, worker.measure(case.measure, **case.arguments))
                        if done == self._options.passes - 1:
                            self._record(system, case.measure.__name__, case.arguments | card | row)

    def _compile(
        self, cases: Sequence[Case], start: Start
    ) -> Mapping[tuple[Case, str], tuple[Worker, Row]]:
        """Returns the figures of each first call, and the worker that has made it."""
        compiled: dict[tuple[Case, str], tuple[Worker, Row]] = {}
        queues = {name: [case for case in cases if name in case.systems] for name in SYSTEMS}
        pending = {name: iter(queue) for name, queue in queues.items()}
        workers = [
            start(name, name)
            for name, queue in queues.items()
            for _ in range(min(len(queue), SYSTEMS[name].workers))
        ]

        def work(worker: Worker) -> None:
            for case in pending[worker.system]:
                row = worker.measure(measures.first_call, **case.arguments)
                compiled[case, worker.system], task.done = (worker, row), len(compiled)
            worker.measure(measures.start_profiler)

        with progress("compiling", sum(map(len, queues.values()))) as task:
            _side_by_side(work, workers)
        return compiled

    def measure_models(self, models: Sequence[str]) -> None:
        """A model has a worker for each compiler. The rounds of its settings alternate."""
        rows: dict[tuple[str, str], Row] = {}
        room = threading.Semaphore(_EAGER_STEPS_AT_ONCE)

        def compile_model(job: tuple[str, str]) -> None:
            model, compiler = job
            workers[job].measure(steps.import_models)
            with room:
                workers[job].measure(steps.load_libraries, model=model)
            for setting in steps.COMPILERS[compiler]:
                arguments = {"model": model, "setting": setting}
                rows[model, setting] = workers[job].measure(steps.first_step, **arguments)

        with self._workers(patience=5) as start, progress("models", len(models)) as task:
            jobs = product(models, steps.COMPILERS)
            workers = {job: start(job[1], "-".join(job)) for job in jobs}
            _side_by_side(compile_model, workers)
            for task.done, model in enumerate(models):
                own = {s: workers[model, c] for c, each in steps.COMPILERS.items() for s in each}
                _time_steps(model, own, rows)
                for setting, worker in own.items():
                    worker.stop()
                    row = rows[model, setting]
                    row |= steps.compared(row, rows[model, "eager"])
                    case = {"suite": steps.SUITE_OF[model], "workload": model}
                    self._record(setting, "training", case | row)

    def measure_scaling(self) -> None:
        compile_seconds("chain", 10)  # loads NVRTC
        with progress("scaling", len(GRAPHS) * len(_SCALING_OPS)) as task:
            for done, (graph, ops) in enumerate(product(GRAPHS, _SCALING_OPS)):
                task.done, task.detail = done, f"{graph} of {ops} ops"
                row = {"graph": graph, "ops": ops, "s": compile_seconds(graph, ops)}
                self._record(OURS, "scaling", row)

    @contextmanager
    def _workers(self, patience: float = 1) -> Iterator[Start]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root, ExitStack() as end:

            def start(system: str, folder: str) -> Worker:
                checkout = self._options.baseline if system == BASELINE else None
                limit = patience * self._options.limit
                worker = Worker(system, Path(root, folder), limit, checkout)
                end.callback(worker.stop)
                return worker

            yield start

    def _ask(self, worker: Worker, measure: Measure, **arguments: Any) -> None:
        figures = worker.measure(measure, **arguments)
        self._record(worker.system, measure.__name__, arguments | figures)

    def _record(self, system: str, measure: str, figures: Row) -> None:
        row = {"system": system, "measure": measure} | figures
        with self._options.results.open("a") as results:
            print(json.dumps(row), file=results)
        say(*(f"{v:.4g}" if isinstance(v, float) else v for v in row.values()))


def _keep_faster(row: Row, new: Row) -> None:
    """A failure in any pass counts."""
    if "failed" in new:
        row.pop("us", None)
    if new.get("us", 0) < row.get("us", inf):
        row |= new


def _time_steps(model: str, workers: Mapping[str, Worker], rows: dict[Any, Row]) -> None:
    for _, (setting, worker) in product(range(steps.ROUNDS), workers.items()):
        if "failed" not in (row := rows[model, setting]):
            more = worker.measure(steps.later_steps, True, model=model, setting=setting)
            row |= more | {"ms": [*row.get("ms", ()), more.get("ms")]}


def _side_by_side(work: Callable[[Any], object], items: Collection[Any]) -> None:
    with ThreadPoolExecutor(max(1, len(items))) as threads:
        list(threads.map(work, items))
