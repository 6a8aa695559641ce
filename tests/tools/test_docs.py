"""The examples in the README, and those in the manual's main pages, work as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert found, f"{page} has no {language} example"
    return found


def test_the_builder_example(capsys):
    names = {}
    exec(blocks("README.md", "python")[0], names)
    rows = names["rows"].astype(np.float64)
    expected = rows / np.sqrt((rows * rows).mean(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(names["y"], expected, rtol=1e-3, atol=1e-6)
    out = capsys.readouterr().out
    assert "fuser.reduce add" in out and out.count("__global__") == 1


def test_the_builder_page():
    names = {}
    exec("".join(blocks("docs/builder.md", "python")), names)
    gate, value = np.split(names["x"].astype(np.float64), 2, -1)
    for result in names["y"], names["z"]:
        np.testing.assert_allclose(result, gate / (1 + np.exp(-gate)) * value / 2, rtol=1e-5)


@pytest.mark.parametrize("page", ["README.md", "docs/tools.md"])
def test_the_commands(page, fuser_opt, fuser_run):
    Path("examples").symlink_to(ROOT / "examples")
    tools = {"fuser-opt": fuser_opt, "fuser-run": fuser_run}
    commands = re.findall(r"^fuser-.*", "".join(blocks(page, "sh")), re.M)
    assert commands
    for command in commands:
        tool, *arguments = shlex.split(command, comments=True)
        status, _, err = tools[tool](*arguments)
        assert (status, err) == (0, ""), command


def test_the_ir_examples(fuser_run):
    for text in blocks("docs/ir.md", "mlir"):
        status, out, err = fuser_run("-", stdin=text)
        assert (status, err) == (0, "")
        assert "scheduler user" in out
