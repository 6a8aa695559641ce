"""Makes each `.mlir` file here a pytest test.

Starting Python for each command would take far longer than the commands do, so the RUN lines run
in this process. They are also valid for lit, which `test_lit.py` tries.
"""

import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from itertools import groupby
from unittest import mock

import pytest

from fuser_mlir.tools import opt


def filecheck(arguments):
    from filecheck.main import main  # here, so that the other tests can do without it

    main(["filecheck", *arguments])


TOOLS = {"fuser-opt": opt.main, "filecheck": filecheck}


def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".mlir":
        return MlirFile.from_parent(parent, path=file_path)


class MlirFile(pytest.File):
    def collect(self):
        yield RunLines.from_parent(self, name="run")


class RunLines(pytest.Item):
    def runtest(self):
        lines = re.findall(r"^// RUN: (.*)", self.path.read_text("utf-8"), re.M)
        if not lines:
            pytest.fail("the file has no RUN line", pytrace=False)
        for line in lines:
            words = [word.replace("%s", str(self.path)) for word in shlex.split(line)]
            piped = ""
            for is_pipe, command in groupby(words, "|".__eq__):
                piped = piped if is_pipe else run(list(command), piped)

    def reportinfo(self):
        return self.path, 0, self.nodeid


def run(command, piped):
    """The output of `[not] TOOL ARGUMENTS [2>&1]`."""
    must_fail, merges = command[0] == "not", command[-1] == "2>&1"
    tool, *arguments = command[must_fail : len(command) - merges]
    out = io.StringIO()
    err = out if merges else io.StringIO()
    stdin = io.TextIOWrapper(io.BytesIO(piped.encode()))
    with mock.patch("sys.stdin", stdin), redirect_stdout(out), redirect_stderr(err):
        try:
            status = TOOLS[tool](arguments)
        except SystemExit as exit:
            status = exit.code
    if bool(status) != must_fail:
        output = out.getvalue() + ("" if merges else err.getvalue())
        pytest.fail(f"{shlex.join(command)}: exit status {status}\n{output}", pytrace=False)
    return out.getvalue()
