"""The command line of the campaigns that check one seed at a time."""

import sys
from collections import Counter


def main(check):
    """Runs the seeds that the arguments name, and counts the schedulers that `check` returns."""
    first, count = map(int, sys.argv[1:])
    reached = Counter()
    for seed in range(first, first + count):
        try:
            reached.update(set(check(seed)))
        except Exception as error:
            reached["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(dict(reached))
    sys.exit(bool(reached["failed"]))
