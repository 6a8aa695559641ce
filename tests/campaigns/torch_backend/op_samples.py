"""Compares the torch.compile backend with eager mode on the samples of torch's operator tests.

    python -m tests.campaigns.torch_backend.op_samples --seconds 600 --processes 2
    python -m tests.campaigns.torch_backend.op_samples --ops 'div.*|pow' --first 7 --explain

Each round draws one sample of each op, on the GPU if there is one. A sample is *translated* if all
of it ran in fusions and *left* if some stayed in torch. It is *skipped* if eager mode refuses it.
It counts *as aot_eager* if it also fails with that backend, which has none of our code.
A few are reported *wrong* for reasons that the manual lists: a fusion rounds 16-bit floats less
often than eager mode, and torch defines neither a cast of NaN or infinity to an integer, nor which
of equal values `topk`, `kthvalue` and an unstable sort point at. In others torch is at fault: its
gradient of `soft_margin_loss` overflows, and on CUDA that of a padded, channels-last `avg_pool2d`
differs from the CPU's.
"""

import argparse
import gc
import logging
import multiprocessing
import os
import random
import re
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache, partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fuser_mlir.torch_backend.decompositions import decompositions
from fuser_mlir.torch_backend.rules import RULES
from tests.campaigns.torch_backend.samples import draw, operators
from tests.support.compiling import DEVICE, left_to_torch
from tests.support.conformance import compare, observe

_OUTCOMES = ["translated", "left", "skipped", "as aot_eager", "wrong", "crashed"]


class _Watch(TorchDispatchMode):
    is_random, is_covered = False, True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.is_random |= torch.Tag.nondeterministic_seeded in op.tags
        is_known = op in RULES or op in decompositions() or op.is_view or op._schema.is_mutable
        self.is_covered &= is_known or op.name().endswith("_local_scalar_dense")
        return op(*args, **kwargs or {})


def _watch_eagerly(case, arguments):
    """None if torch refuses. The CPU goes first: a GPU does not recover from a refused value."""
    try:
        if DEVICE != "cpu" and "special" in case.twists:
            observe(case.function, [x.cpu() for x in arguments])
        observe(case.function, arguments)
        copies = [x.detach().clone() for x in arguments]
        with _Watch() as watch:
            case.function(*copies)
    except Exception:
        return None
    return watch


def check(op, case, options):
    """The outcome, and its causes."""
    watch = _watch_eagerly(case, case.calls[0])
    if watch is None or (options.covered and not watch.is_covered):
        return "skipped", []
    calls = [case.calls[0], *(call for call in case.calls[1:] if _watch_eagerly(case, call))]
    varies = watch.is_random or getattr(op, "has_nondeterministic_output", False)  # not in 2.11
    values = not varies and "empty" not in op.name
    settings = {"dynamic": "dynamic" in case.twists, "values": values}
    try:
        report = compare(case.function, *calls, **settings)
    except Exception as error:
        try:
            compare(case.function, *calls, compiler="aot_eager", **settings)
        except Exception as also:
            if options.explain:
                print(f"as aot_eager: {op.full_name}, {case.twists}: {_line(also)}")
            return "as aot_eager", []
        if options.explain:
            traceback.print_exc(-8, sys.stdout)
        is_wrong = type(error) is AssertionError and re.match("input|output|gradient", str(error))
        return "wrong" if is_wrong else "crashed", [_line(error)]
    left = [f"{name}: {reason}" for name, reason in left_to_torch(report).items()]
    return "left" if left else "translated", left


def _line(error):
    return " ".join(str(error).split())[:250]


@cache
def _operators():
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(1)
    found = operators()
    gc.freeze()  # or each collection walks through torch's table
    return found


def _samples(options):
    names = sorted(name for name in _operators() if re.fullmatch(options.ops, name))
    seeds = range(options.first, options.first + options.rounds)
    return [(name, s) for s in seeds for name in random.Random(s).sample(names, len(names))]


def _try(options, sample):
    name, seed = sample
    try:
        case = draw(_operators()[name], seed, DEVICE)
    except Exception:  # torch could not make the sample
        case = None
    outcome, causes = check(_operators()[name], case, options) if case else ("skipped", [])
    if outcome in ("wrong", "crashed"):
        line = f"{outcome}: {name}, round {seed}, {case.twists} {case.text[:300]}"
        print(f"{line}\n    {causes[0]}", flush=True)
    return name, outcome, causes


def work(options):
    """Yields each sample's outcome. At the deadline, those that are still running are dropped."""
    with multiprocessing.get_context("spawn").Pool(options.processes, _operators) as pool:
        samples = pool.apply(_samples, [options])
        deadline = time.time() + options.seconds
        results = pool.imap_unordered(partial(_try, options), samples)
        with suppress(multiprocessing.TimeoutError):
            for _ in samples:
                yield results.next(max(deadline - time.time(), 0))


def summarize(results):
    counts, left = defaultdict(Counter), defaultdict(set)
    for name, outcome, causes in results:
        counts[name][outcome] += 1
        for op, _, reason in (cause.partition(": ") for cause in causes if outcome == "left"):
            left[reason].add(op.removeprefix("aten.").removesuffix(".default"))
    for reason, ops in sorted(left.items()):
        print(f"left because {reason}: {' '.join(sorted(ops))}")
    print(f"{'':40}", *(f"{outcome:>12}" for outcome in _OUTCOMES))
    total = sum(counts.values(), Counter())
    for name, row in [*sorted(counts.items()), (f"all {len(counts)} ops", total)]:
        if row is total or row["wrong"] or row["crashed"] or len(counts) <= 40:
            print(f"{name:40}", *(f"{row[outcome]:12}" for outcome in _OUTCOMES))
    return total["wrong"] + total["crashed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--ops", default=".*", help="a regular expression for whole names")
    parser.add_argument("--first", type=int, default=0, help="the first round, which is its seed")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=600, help="counted after the imports")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--covered", action="store_true", help="skip ops that have no translation")
    parser.add_argument("--explain", action="store_true", help="print the tracebacks of failures")
    options = parser.parse_args()
    os.environ["FUSER_CACHE_DIR"] = ""  # these plans would only crowd the disk cache
    return int(summarize(work(options)) > 0)


if __name__ == "__main__":
    sys.exit(main())
