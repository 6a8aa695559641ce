"""The tools run in process, in an empty folder."""

import io
import tomllib
from importlib.metadata import EntryPoint
from typing import NamedTuple

import pytest
from xdsl.xdsl_opt_main import xDSLOptMain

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


@pytest.fixture
def xdsl_opt(invoke, monkeypatch, pytestconfig):
    """It finds our plug-in as declared, whether or not the package is installed."""
    group = "xdsl.universe"
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    declared = {"xdsl": "xdsl.universe:XDSL_UNIVERSE"} | project["entry-points"][group]
    points = [EntryPoint(name, value, group) for name, value in declared.items()]
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: points)

    def main(arguments):
        xDSLOptMain(args=arguments).run()
        return 0

    return lambda *arguments: invoke(main, arguments, "")
