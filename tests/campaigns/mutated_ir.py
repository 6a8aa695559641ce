"""Damages IR at random and feeds it to fuser-opt, which must answer with a diagnostic at worst.

python -m tests.campaigns.mutated_ir --mutants 2000
"""

import argparse
import contextlib
import functools
import io
import random
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.pipeline import FuserPipeline, flatten, run_passes
from fuser_mlir.tools import opt
from tests.support.paths import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.mlir"))
_TOKEN = re.compile(r"[%@#!]?[A-Za-z_][\w.]*|%?[0-9]+(?:\.[0-9e-]+)?|\S")
_NUMBERS = ["0", "1", "2", "3", "-1", "7", "33", "1025", "65536", str(1 << 31), str(1 << 70)]


class Stage(NamedTuple):
    text: str
    remaining: str
    """The passes that are still to run on it."""
    is_lowered: bool


@functools.cache
def stages(example):
    """An example as it is written, and after each pass that changes it."""
    text, passes = example.read_text(), flatten([FuserPipeline()])
    names, module = [each.name for each in passes], parse_module(text)
    found = [Stage(re.sub(r"//.*\n", "", text), ",".join(names), False)]
    for done, each in enumerate(passes, 1):
        run_passes(module, [each])
        if (text := print_module(module)) != found[-1].text:
            found.append(Stage(text, ",".join(names[done:]), "build-loops" in names[:done]))
    return found


def _kind(token):
    return "0" if token[0].isdigit() else "a" if token[0].isalpha() else token[0]


def mutate(text, rng):
    """Most mutants swap one token for another of its kind, and so get past the parser."""
    lines, kind = text.splitlines(keepends=True), rng.random()
    if kind < 0.15:
        first, second = (rng.randrange(len(lines)) for _ in range(2))
        lines[first : first + rng.randrange(2)] = [lines[second]] * rng.randrange(2)
        return "".join(lines)
    tokens = list(_TOKEN.finditer(text))
    if kind < 0.22:
        victim, new = rng.choice(tokens), rng.choice(["", rng.choice(tokens)[0]])
    else:
        words = [token for token in tokens if len(token[0]) > 1 or token[0].isalnum()]
        victim = rng.choice(words)
        alike = [token[0] for token in words if _kind(token[0]) == _kind(victim[0])]
        new = rng.choice(_NUMBERS if _kind(victim[0]) == "0" else alike)
    if kind > 0.8:  # everywhere, which keeps the types consistent
        return _TOKEN.sub(lambda token: new if token[0] == victim[0] else token[0], text)
    return text[: victim.start()] + new + text[victim.end() :]


def try_mutant(seed, folder):
    """What fuser-opt said, or "" if it succeeded. Raises if it did anything but diagnose."""
    rng = random.Random(seed)
    is_lowered = rng.random() < 0.3
    stage = rng.choice([s for s in stages(rng.choice(EXAMPLES)) if s.is_lowered == is_lowered])
    (path := folder / f"mutant{seed}.mlir").write_text(mutate(stage.text, rng))
    arguments = [str(path), "-t", "cuda", *(["-p", stage.remaining] if stage.remaining else [])]
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        status = opt.main(arguments)
    message = log.getvalue()
    assert status == (1 if "error: " in message else 0), message
    # Everything that people write has a check of its own. Only kernels may need the last resort.
    assert is_lowered or "internal error" not in message, message
    return message


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--mutants", type=int, default=500)
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp())
    refused = last_resorts = failures = 0
    for seed in range(options.first, options.first + options.mutants):
        try:
            message = try_mutant(seed, folder)
            refused += bool(message)
            if "internal error" in message:
                last_resorts += 1
                print(f"seed {seed}, last resort: {message}", end="", flush=True)
        except AssertionError as error:
            failures += 1
            print(f"seed {seed}: {error}", flush=True)
    print(f"{refused} refused, {last_resorts} of them by the last resort; {failures} failed")
    print(f"the mutants are in {folder}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
