"""Plans on disk, for later processes.

Each key has a folder, with a file for each set of guards. A file has three lines: a checksum, the
guards, and the plan. It appears by a rename, so no reader sees a part of one. Whatever goes wrong
with the files costs a compile and nothing else.
"""

import dataclasses
import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np

from fuser_mlir.runtime.plans.plan import Plan
from fuser_mlir.runtime.plans.serialization import dumps, loads

_MAX_KEYS = 4096
_KEY_PATTERN = "[0-9a-f]" * 64


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in parts)).hexdigest()


def _compiler_digest() -> str:
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    versions = f"{np.__version__} {ml_dtypes.__version__}"  # they fold the constants
    return _digest(versions.encode(), *(source.read_bytes() for source in sources))


_COMPILER = _compiler_digest()  # now, because the files may change while the process runs


def load(key: str, sizes: Mapping[str, int]) -> Plan | None:
    """Returns a plan that was stored under the key, and whose guards these sizes pass."""
    with suppress(OSError):
        folder = _folder(key)
        for path in folder.glob("*.plan") if folder else ():
            if plan := _read(path, sizes):
                with suppress(OSError):
                    os.utime(path.parent)  # eviction goes by the time of the last use
                return plan
    return None


def store(key: str, plan: Plan) -> None:
    if (folder := _folder(key)) is None:
        return
    guards = dumps(dataclasses.replace(plan, steps=()))
    content = guards + b"\n" + dumps(plan)
    with suppress(OSError):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(folder, content) + b"\n" + content)
            os.replace(draft, folder / f"{_digest(guards)[:32]}.plan")
        finally:
            Path(draft).unlink(missing_ok=True)
        _evict(folder.parent)


def _folder(key: str) -> Path | None:
    root = os.environ.get("FUSER_CACHE_DIR")
    if root is None:
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        root = os.path.join(caches, "fuser-mlir") if os.path.isabs(caches) else ""
    name = _digest(_COMPILER.encode(), key.encode())
    return Path(os.path.expanduser(root), "plans", name) if root else None


def _read(path: Path, sizes: Mapping[str, int]) -> Plan | None:
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(path.parent, content):
        return None
    guards, _, plan = content.partition(b"\n")
    return None if loads(guards).accept(sizes) is None else loads(plan)


def _checksum(folder: Path, content: bytes) -> bytes:
    """The checksum covers the key too, so a file is invalid in another key's folder."""
    return _digest(folder.name.encode(), content).encode()


def _evict(plans: Path) -> None:
    """If the cache is over its limit, deletes the quarter that was least recently used."""
    if len(os.listdir(plans)) > _MAX_KEYS:
        by_age = sorted(plans.glob(_KEY_PATTERN), key=os.path.getmtime)
        for folder in by_age[: -(_MAX_KEYS * 3 // 4)]:
            shutil.rmtree(folder, ignore_errors=True)
