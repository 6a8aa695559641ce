"""The progress line, on a pseudo-terminal."""

import io
import multiprocessing
import os
import pty
import select
import sys
import termios
import threading
from contextlib import contextmanager, redirect_stderr

import pytest

from fuser_mlir import progress as module
from fuser_mlir.progress import progress, say
from fuser_mlir.rewrites.concretize import ConcretizePass
from tests.support.defining import define, normal

CLEAR = "\r\x1b[K"


class Terminal:
    def __init__(self, screen):
        self._screen, self._seen = screen, ""

    def wait_for(self, text):
        while text not in self._seen:
            assert select.select([self._screen], [], [], 30)[0], f"no {text!r} in {self._seen!r}"
            self._seen += os.read(self._screen, 4096).decode()

    def everything(self):
        say("END", file=sys.stderr)
        self.wait_for("END")
        return self._seen.partition("END")[0]


@contextmanager
def terminal(columns=80):
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, columns))
    with open(screen, "rb"), open(device, "w") as stream, redirect_stderr(stream):
        yield Terminal(screen)


@pytest.fixture(autouse=True)
def _at_once(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(module, "DELAY", 0)
    monkeypatch.setattr(module, "_INTERVAL", 0.005)


def test_a_compile_names_its_pass_and_an_error_clears_the_line(monkeypatch):
    with terminal() as screen:

        def slow(*arguments):
            screen.wait_for("compiling: concretize")
            raise KeyboardInterrupt

        monkeypatch.setattr(ConcretizePass, "apply", slow)
        with pytest.raises(KeyboardInterrupt):
            define(lambda ops, x: ops.neg(x), x := normal(4)).execute([x], device="simulator")
        print("next", end="", file=sys.stderr)
        assert screen.everything().endswith(f"concretize{CLEAR}next")


def test_a_short_task_shows_nothing(monkeypatch):
    monkeypatch.setattr(module, "DELAY", 3600)
    with terminal() as screen:
        with progress("quick"):
            threading.Event().wait(0.03)
        assert screen.everything() == ""


def test_nothing_goes_to_a_file_or_comes_from_a_child_process(monkeypatch):
    with redirect_stderr(io.StringIO()) as file, progress("long"):
        threading.Event().wait(0.03)
    assert file.getvalue() == ""
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    with terminal() as screen:
        with progress("long"):
            threading.Event().wait(0.03)
        assert screen.everything() == ""


def test_tasks_nest_count_and_share_one_line_among_threads():
    with terminal() as screen, progress("model", total=3) as task:
        task.done = 1

        def work():
            with progress("other"):
                screen.wait_for("model 2/3 > layer (and 1 more)")

        with progress("layer"):
            (thread := threading.Thread(target=work)).start()
            thread.join()
        say("a result", file=sys.stderr)
        assert f"{CLEAR}a result\r\n" in (seen := screen.everything())
    assert "(and 1 more)" in seen and seen.count("\n") == 1


def test_the_line_fits_the_terminal_whatever_the_title():
    with terminal(columns=30) as screen:
        with progress("名\n\x1b[2J" + "x" * 50):
            screen.wait_for("???[2Jx")
        assert {len(line) for line in screen.everything().split(CLEAR)} == {0, 29}
