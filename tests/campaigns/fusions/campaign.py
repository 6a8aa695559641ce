"""Runs random fusions against the reference evaluator, and counts what they reach.

    python -m tests.campaigns.fusions.campaign --graphs 3000
    python -m tests.campaigns.fusions.campaign --graphs 1000 --kind edges
    python -m tests.campaigns.fusions.campaign --first 1234 --graphs 1 --explain

Unlike the tests, it neither verifies after each pass nor compiles what the simulator runs.

Each fusion runs at three sets of sizes, and `--explain` narrows a failure down. The kind `rare`
adds complex and fp8 values and in-place outputs. `edges` takes exact ops on numbers at the edges of
their types, and demands the same bits. `windows` adds pools, filters, interpolation and their
gradients.
"""

import argparse
import os
import re
import sys
import traceback
from collections import Counter

from fuser_mlir.runtime.cuda.driver import gpu_count
from tests.campaigns.fusions.kinds import KINDS
from tests.campaigns.fusions.steps import random_graph
from tests.support.plans import schedulers

_SIMULATED = ["simulator:h100", "simulator:tiny", "simulator:a100", "simulator:tiny"]


def device_for(seed):
    return "cuda" if gpu_count() else _SIMULATED[seed % len(_SIMULATED)]


def check(graph, device, runs=None):
    """Validates the graph at each of its sizes. Gives the schedulers that it reached."""
    reached = set()
    if device == "simulator:a100" and "f8E" in graph.fd.to_mlir():  # which it cannot convert
        device = "simulator:h100"
    for run, inputs in enumerate(graph.runs[:runs]):
        outputs = graph.validate(inputs, device)
        shapes = [tuple(dim[run] for dim in tensor.shape) for tensor in graph.outputs]
        assert [tuple(output.shape) for output in outputs] == shapes
        reached.update(schedulers(graph.fd, inputs, device))
    return reached


def explain(seed, kind):
    """Prints the shortest prefix of a graph that fails."""
    for steps in range(1, len(random_graph(seed, kind=kind).steps) + 1):
        graph = random_graph(seed, steps, kind)
        try:
            check(graph, device_for(seed))
        except Exception:
            print(graph.fd.to_mlir(), device_for(seed), graph.steps)
            for inputs in graph.runs:
                print([(x.shape, x.strides) if hasattr(x, "shape") else x for x in inputs])
            traceback.print_exc(-4, sys.stdout, chain=False)
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--kind", choices=KINDS, default="usual", help="of types and values")
    parser.add_argument("--runs", type=int, help="how many sets of sizes each graph is run at")
    parser.add_argument("--explain", action="store_true", help="narrow down and print failures")
    options = parser.parse_args()
    os.environ["FUSER_CACHE_DIR"] = ""  # these plans would only crowd the disk cache
    counts = {"ops": Counter(), "schedulers": Counter()}
    failures = 0
    for seed in range(options.first, options.first + options.graphs):
        try:
            graph = random_graph(seed, kind=KINDS[options.kind])
            counts["schedulers"].update(check(graph, device_for(seed), options.runs))
            counts["ops"].update(set(re.findall(r"= fuser\.(\w+)", graph.fd.to_mlir())))
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
            if options.explain:
                explain(seed, KINDS[options.kind])
    for kind, counter in counts.items():
        print(f"graphs by {kind}:", ", ".join(f"{name} {n}" for name, n in counter.most_common()))
    print(f"{failures} of {options.graphs} graphs failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
