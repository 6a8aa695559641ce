"""What the tools share: reading a module, and failing with a message instead of a traceback."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.errors import FuserError


def read_text(file: str) -> tuple[str, str]:
    """The text of a file or, for `-`, of standard input, and its name for messages."""
    name = "<stdin>" if file == "-" else file
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read(), name
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FuserError(f"{name} is not UTF-8 text (line {line}): save it as UTF-8") from None


def load_module(text: str, name: str) -> ModuleOp:
    module = parse_module(text, name)
    verify_module(module)
    return module


def run_command(program: str, command: Callable[[], int], failure: int = 1) -> int:
    """The command's exit status, or `failure` after a one-line message."""
    try:
        status = command()
        sys.stdout.flush()  # a full disk must not go unnoticed until the interpreter exits
        return status
    except FuserError as error:
        print(error if error.location else f"{program}: error: {error}", file=sys.stderr)
    except BrokenPipeError:  # the reader has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        print(f"{program}: error: {subject}{error.strerror or error}", file=sys.stderr)
    except MemoryError:
        print(f"{program}: error: out of memory", file=sys.stderr)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    return failure
