"""The schedulers choose for each benchmark case what `benchmark_parameters.txt` says.

A change to a heuristic thus shows in review. If it is intended, rewrite the table:

    python -m tests.unit.scheduling.test_benchmark_parameters
"""

from pathlib import Path

import fuser_mlir
from benchmarks.awkward import AWKWARD
from benchmarks.sweep import SWEEP
from benchmarks.workloads import WORKLOADS, build
from fuser_mlir.dialects.program import functions
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.scheduling.choices import read_choice
from fuser_mlir.target.device import DEVICES
from tests.support.benchmark_inputs import stand_ins

TABLE = Path(__file__).with_name("benchmark_parameters.txt")
HEADER = """\
# The scheduler and the parameters of each segment of each benchmark case, on an H100.
# To rewrite this file: python -m tests.unit.scheduling.test_benchmark_parameters
"""


def choices(workload, shape):
    """The scheduler and the parameters of each segment, as the pipeline applies them."""
    inputs = stand_ins(workload, shape)
    executor = Executor(parse_module(build(fuser_mlir, workload, inputs).to_mlir()))
    _, sizes = executor.bind(inputs, "simulator")
    module = executor.lower(DEVICES["h100"], sizes, "choose-schedules")
    return [read_choice(function) for function in functions(module)[1:]]


def table():
    lines = [HEADER]
    for suite, workloads in (("headline", WORKLOADS), ("sweep", SWEEP), ("awkward", AWKWARD)):
        for name, workload in workloads.items():
            for shape in workload.shapes:
                lines.append(f"{suite} {name} {'x'.join(map(str, shape))}")
                for scheduler, parameters in choices(workload, shape):
                    fields = vars(parameters).items()
                    lines.append(f"  {scheduler.name}:" + "".join(f" {k}={v}" for k, v in fields))
    return "\n".join(lines) + "\n"


def test_the_chosen_parameters_are_the_stored_ones():
    assert table() == TABLE.read_text()


if __name__ == "__main__":
    TABLE.write_text(table())
