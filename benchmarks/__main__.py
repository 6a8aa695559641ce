"""Times fuser-mlir beside the peers that are installed, and updates docs/results.md."""

import argparse
import importlib.util
from pathlib import Path

import torch

from benchmarks import measures, report, steps
from benchmarks.cases import matches, select
from benchmarks.results import BASELINE, GALLERY_SYSTEMS, HOST_SYSTEMS
from benchmarks.run import Run
from benchmarks.systems import SYSTEMS

_ALL_SUITES = ["host", *measures.SUITES, *measures.PROGRAM_SUITES, *steps.SUITES, "scaling"]


def parse_options() -> argparse.Namespace:
    installed = [
        name
        for name, system in SYSTEMS.items()
        if name != BASELINE and importlib.util.find_spec(system.module)
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--systems", nargs="+", choices=installed, default=installed)
    add("--suites", nargs="+", choices=_ALL_SUITES, default=_ALL_SUITES)
    add("--cases", nargs="+", default=["*"], help="patterns such as rope or 'softmax-2048x*'")
    add("--baseline", type=Path, help="a checkout of another version, whose fusions are timed too")
    add("--results", type=Path, default=report.RESULTS, help="the file that rows are appended to")
    add("--page", type=Path, default=report.PAGE, help="the page whose tables are rewritten")
    add("--limit", type=float, default=120, help="seconds after which a case counts as hung")
    add("--passes", type=int, default=1, help="how often a case is timed, of which the best counts")
    add("--together", type=int, default=1, help="how many models are compiled at once")
    options = parser.parse_args()
    if min(options.passes, options.together) < 1:
        parser.error("--passes and --together must be at least 1")
    if options.baseline:
        if not (options.baseline / "fuser_mlir").is_dir():
            parser.error(f"--baseline: {options.baseline} has no folder fuser_mlir")
        options.systems = [*options.systems, BASELINE]
    if not select(_ALL_SUITES, options.cases, ()) and not any(
        matches(name, options.cases) for name in steps.SUITE_OF
    ):
        parser.error(f"no case matches {' or '.join(options.cases)}")
    if options.suites != ["scaling"] and not torch.cuda.is_available():
        parser.error("torch finds no GPU, and only `--suites scaling` runs without one")
    return options


def main() -> None:
    options = parse_options()
    run = Run(options)
    if "host" in options.suites:
        run.measure_host([system for system in HOST_SYSTEMS if system in options.systems])
    if "gallery" in options.suites:
        run.measure_op_overhead([system for system in GALLERY_SYSTEMS if system in options.systems])
    for suites in measures.SUITES, measures.PROGRAM_SUITES:
        chosen = [suite for suite in suites if suite in options.suites]
        if cases := select(chosen, options.cases, options.systems):
            run.measure_cases(cases)
    listed = (name for name, suite in steps.SUITE_OF.items() if suite in options.suites)
    models = [name for name in listed if matches(name, options.cases)]
    for first in range(0, len(models), options.together):
        run.measure_models(models[first : first + options.together])
    if "scaling" in options.suites:
        run.measure_scaling()
    report.publish(options.results, options.page)


if __name__ == "__main__":
    main()
