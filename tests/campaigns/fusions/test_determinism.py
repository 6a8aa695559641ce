"""Segments and kernels depend neither on the hash seed nor on where objects lie in memory."""

import os
import subprocess
import sys

from fuser_mlir.runtime.execution.executor import Executor
from tests.campaigns.fusions.steps import random_graph
from tests.support.paths import ROOT

GRAPHS = max(int(os.environ.get("FUSER_TEST_GRAPHS", 0)) // 10, 3)


def print_programs():
    graphs = (graph for graph in map(random_graph, range(99_999)) if len(graph.steps) >= 6)
    for _, graph in zip(range(GRAPHS), graphs, strict=False):
        plan = Executor(graph.fd._recording.module).resolve(graph.runs[0], "simulator").plan
        print(*plan.guards, *(kernel.source for kernel in plan.kernels), sep="\n")


def test_programs_are_the_same_under_any_hash_seed():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-m", "tests.campaigns.fusions.test_determinism"],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": seed, "FUSER_CACHE_DIR": ""},
            text=True,
        )
        for seed in ("1", "2")
    )
    assert first == second
    assert first.count("__global__") >= GRAPHS


if __name__ == "__main__":
    print_programs()
