"""Reads and writes the files of the disk cache, which any number of processes may share.

A file is named `KIND/KEY/NAME` within the cache, where `KEY` is a digest. Its first line is a
checksum. It appears by a rename, so no reader sees a part of one. Whatever goes wrong with the
files costs a compile and nothing else.

The checksum is a SHA-256, which detects damage and not forgery. A damaged file is replaced. Over
the limit, the quarter of the keys that were used longest ago is deleted.

A binary's key covers its source, the architecture, NVRTC's options and the version of its package
(without one, of the library). A plan's key covers the program, its options, the device's
description and whether it is simulated, NVRTC likewise, the text of every source file of this
package, and the versions of NumPy and `ml_dtypes`.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fuser_mlir.errors import FuserError

_MAX_KEYS = 4096
_KEY_PATTERN = "[0-9a-f]" * 64
_FULL_NAME = re.compile(rf"(plans|binaries)/({_KEY_PATTERN})/(\w+\.(?:plan|cubin))")

WATCHERS: list[Callable[[str, bytes], None]] = []
"""Each is given the full name and the content of every file that is used, which `restore` takes."""


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in parts)).hexdigest()


def root() -> Path | None:
    """Returns `None` if the cache is turned off."""
    name = os.environ.get("FUSER_CACHE_DIR")
    if name is None:
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        name = os.path.join(caches, "fuser-mlir") if os.path.isabs(caches) else ""
    return Path(os.path.expanduser(name)) if name else None


def folder_of(kind: str, key: str) -> Path | None:
    return (cache := root()) and cache / kind / key


def read(path: Path) -> bytes | None:
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return content if checksum == _checksum(path.parent, content) else None


def write(path: Path, content: bytes) -> None:
    folder = path.parent
    with suppress(OSError):
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(folder, content) + b"\n" + content)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _evict(folder.parent)


def mark_used(path: Path, content: bytes) -> None:
    with suppress(OSError):
        os.utime(path.parent)  # eviction goes by the time of the last use
    for watcher in WATCHERS:
        watcher("/".join(path.parts[-3:]), content)


def restore(full_name: str, content: bytes) -> None:
    """Writes a file that a watcher was given, perhaps on another machine."""
    if not (parts := _FULL_NAME.fullmatch(full_name)):
        raise FuserError(f"{full_name!r} is not the name of a file in the cache")
    if folder := folder_of(parts[1], parts[2]):
        write(folder / parts[3], content)


def _checksum(folder: Path, content: bytes) -> bytes:
    """The checksum covers the key too, so a file is invalid in another key's folder."""
    return digest(folder.name.encode(), content).encode()


def _evict(entries: Path) -> None:
    """If one kind is over its limit, deletes the quarter that was least recently used."""
    if len(os.listdir(entries)) > _MAX_KEYS:
        by_age = sorted(entries.glob(_KEY_PATTERN), key=os.path.getmtime)
        for folder in by_age[: -(_MAX_KEYS * 3 // 4)]:
            shutil.rmtree(folder, ignore_errors=True)
