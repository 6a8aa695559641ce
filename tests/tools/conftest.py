"""The tools run in process, in an empty folder."""

import io
from typing import NamedTuple

import pytest

from fuser_mlir.tools import opt, run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def invoke(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(main, arguments, stdin):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        # Only the first test in a process would see the notice about the simulator.
        lines = [line for line in err.splitlines(True) if not line.startswith("fuser-mlir: ")]
        return Outcome(status, out, "".join(lines))

    return call


@pytest.fixture
def fuser_opt(invoke):
    return lambda *arguments, stdin="": invoke(opt.main, arguments, stdin)


@pytest.fixture
def fuser_run(invoke):
    return lambda *arguments, stdin="": invoke(run.main, arguments, stdin)
