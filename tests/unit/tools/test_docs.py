"""Every example in the README and in the manual works as it is written.

The examples of a page run in order, unless `CHECKED_ELSEWHERE` names a test that also checks what
they give.
"""

import re
import runpy
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from fuser_mlir import jit
from fuser_mlir.rewrites.presegment import PRESEGMENT_PASSES
from fuser_mlir.scheduling.schedulers.registry import SCHEDULERS
from tests.support.paths import ROOT
from tests.support.plans import schedulers

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
CHECKED_ELSEWHERE = {
    ("README.md", "python"): "tools/test_docs.py",
    ("docs/architecture.md", "python"): "tools/test_docs.py",
    ("docs/builder.md", "python"): "tools/test_docs.py",
    ("docs/domains.md", "mlir"): "docs/test_domains_page.py",
    ("docs/explain.md", "python"): "explanation/test_manual.py",
    ("docs/ir.md", "mlir"): "tools/test_docs.py",
    ("docs/scheduling.md", "python"): "docs/test_scheduling_page.py",
    ("docs/scheduling.md", "mlir"): "docs/test_scheduling_page.py",
    ("docs/tutorial.md", "python"): "docs/test_tutorial.py",
}


def fenced(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def blocks(page, language):
    found = [text for kind, text in fenced(page) if kind == language]
    assert found, f"{page} has no {language} example"
    return found


def pages_with(language):
    pages = (page for page in PAGES if language in dict(fenced(page)))
    return [page for page in pages if (page, language) not in CHECKED_ELSEWHERE]


def run_python(page, folder):
    """As a script, so that `jit` and error messages find its lines."""
    (script := folder / "example.py").write_text("".join(blocks(page, "python")), "utf-8")
    return runpy.run_path(str(script))


def test_no_example_escapes():
    """`text` is for what a program prints."""
    for page in PAGES:
        assert dict(fenced(page)).keys() <= {"python", "sh", "mlir", "text"}, page
    assert pages_with("mlir") == []
    for (page, language), test in CHECKED_ELSEWHERE.items():
        assert blocks(page, language)
        assert Path(page).name in (ROOT / "tests" / "unit" / test).read_text("utf-8")


@pytest.mark.parametrize("page", pages_with("python"))
def test_the_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert any(not name.startswith("__") for name in run_python(page, tmp_path))


@pytest.mark.parametrize("page", pages_with("sh"))
def test_the_commands(page, fuser_opt, fuser_run, xdsl_opt):
    """Of those that install, or that start the tests, a benchmark or a job, the target exists."""
    Path("examples").symlink_to(ROOT / "examples")
    tools = {"fuser-opt": fuser_opt, "fuser-run": fuser_run, "xdsl-opt": xdsl_opt}
    for command in "".join(blocks(page, "sh")).splitlines():
        match shlex.split(command, comments=True):
            case [tool, *arguments] if tool in tools:
                status, _, err = tools[tool](*arguments)
                assert (status, err) == (0, ""), command
            case ["make", target, *_]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text(), command
            case ["python", "-m", module, *_]:
                assert find_spec(module), command
            case ["torchrun", _, _, script, *_]:
                assert script == "script.py" or Path(script).exists(), command
            case words:
                assert words[:1] in ([], ["."], ["pip"]), f"no test runs {command}"


def test_the_program_of_a_rank(fuser_opt):
    Path("examples").symlink_to(ROOT / "examples")
    page = "docs/multi-device.md"
    printed = fuser_opt(*shlex.split(blocks(page, "sh")[-1])[1:]).out
    assert all(line in printed for line in blocks(page, "text")[0].splitlines())


def test_the_rewrite_and_the_scheduler_of_the_recipes(tmp_path):
    names = run_python("docs/architecture.md", tmp_path)
    x = np.arange(600, dtype=np.float32).reshape(3, 200)
    fd, inputs = jit(lambda t: -(-t) + 1).definition_for(x)  # noqa: B002
    PRESEGMENT_PASSES.insert(0, names["DoubleNegationPass"])
    SCHEDULERS.insert(0, names["OneBlockScheduler"]())
    try:
        np.testing.assert_array_equal(fd.execute(inputs)[0], x + 1)
        assert schedulers(fd, inputs) == ["one_block"]
        assert "fuser.neg" in fd.to_mlir()
        assert "fuser.neg" not in fd.fec.get_scheduled_ir(inputs)
    finally:
        del PRESEGMENT_PASSES[0], SCHEDULERS[0]


def test_the_builder_example(capsys, tmp_path):
    names = run_python("README.md", tmp_path)
    rows = names["rows"].double().numpy()
    expected = rows / np.sqrt((rows * rows).mean(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(names["weight"].grad, expected.sum(0), atol=1e-4)
    out = capsys.readouterr().out
    assert "fuser.reduce add" in out and out.count("__global__") == 1


def test_the_builder_page(tmp_path):
    names = run_python("docs/builder.md", tmp_path)
    gate, value = np.split(names["x"].astype(np.float64), 2, -1)
    np.testing.assert_allclose(names["y"], gate / (1 + np.exp(-gate)) * value / 2, rtol=1e-5)


def test_the_ir_examples(fuser_run):
    for text in blocks("docs/ir.md", "mlir"):
        status, out, err = fuser_run("-", stdin=text)
        assert (status, err) == (0, "")
        assert "scheduler user" in out
