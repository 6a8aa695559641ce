"""Keeps plans on disk, for later processes.

Each key has a folder, with a file for each set of guards. A file has the guards on one line, and
the plan on the next. The kernels' binaries are cached apart, by their source.
"""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np

from fuser_mlir.runtime import cache_files
from fuser_mlir.runtime.cache_files import digest
from fuser_mlir.runtime.plans.plan import Plan
from fuser_mlir.runtime.plans.serialization import dumps, loads


def _compiler_digest() -> str:
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    versions = f"{np.__version__} {ml_dtypes.__version__}"  # they fold the constants
    return digest(versions.encode(), *(source.read_bytes() for source in sources))


COMPILER_DIGEST = _compiler_digest()  # now, because the files may change while the process runs


def load(key: str, sizes: Mapping[str, int]) -> Plan | None:
    """Returns a plan that was stored under the key, and whose guards these sizes pass."""
    with suppress(OSError):
        folder = _folder(key)
        for path in folder.glob("*.plan") if folder else ():
            if content := cache_files.read(path):
                guards, _, plan = content.partition(b"\n")
                if loads(guards).accept(sizes) is not None:
                    cache_files.mark_used(path, content)
                    return loads(plan)
    return None


def store(key: str, plan: Plan) -> None:
    if folder := _folder(key):
        guards = dumps(dataclasses.replace(plan, steps=()))
        path, content = folder / f"{digest(guards)[:32]}.plan", guards + b"\n" + dumps(plan)
        cache_files.write(path, content)
        cache_files.mark_used(path, content)


def _folder(key: str) -> Path | None:
    return cache_files.folder_of("plans", digest(COMPILER_DIGEST.encode(), key.encode()))
