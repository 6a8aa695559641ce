"""Reads and writes the tools' files, and turns a failure into a message instead of a traceback."""

import io
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.verification import verify_source
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.domain.limits import MAX_FILE_BYTES
from fuser_mlir.errors import FuserError


def read_text(file: str) -> tuple[str, str]:
    """Returns the text of a file or, for `-`, of standard input, and its name for messages."""
    name = "<stdin>" if file == "-" else file
    with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise FuserError(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read(), name
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FuserError(f"{name} is not UTF-8 text (line {line}): save it as UTF-8") from None


def write_file(path: Path, text: str) -> None:
    """Replaces a regular file atomically, so that it is never half written."""
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, "utf-8")
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            (draft := Path(folder, "draft")).write_text(text, "utf-8")
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        raise FuserError(f"cannot write {path}: {error.strerror}") from None


def load_module(text: str, name: str) -> ModuleOp:
    module = parse_module(text, name)
    verify_source(module)
    return module


def report(program: str, error: FuserError) -> None:
    print(error if error.location else f"{program}: error: {error}", file=sys.stderr)


def run_command(program: str, command: Callable[[], int], failure: int = 1) -> int:
    """Returns the command's exit status, or `failure` after a one-line message."""
    try:
        status = command()
        sys.stdout.flush()  # a full disk must not go unnoticed until the interpreter exits
        return status
    except FuserError as error:
        report(program, error)
    except BrokenPipeError:  # the reader has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        print(f"{program}: error: {subject}{error.strerror or error}", file=sys.stderr)
    except MemoryError:
        print(f"{program}: error: out of memory", file=sys.stderr)
    except Exception as error:  # the last resort, for kernels that were edited by hand
        place = traceback.extract_tb(error.__traceback__)[-1]
        problem = traceback.format_exception_only(error)[0].splitlines()[0]
        print(
            f"{program}: error: the IR is malformed, or this is an internal error "
            f"({problem}, at {Path(place.filename).name}:{place.lineno})",
            file=sys.stderr,
        )
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    return failure
