"""The manual lists every op, attribute, pass, scheduler and layer."""

import inspect
import pydoc
import re
import runpy
import tomllib
from dataclasses import fields

import pytest

from fuser_mlir import ops
from fuser_mlir.dialects.fuser import ElementwiseOp
from fuser_mlir.dialects.syntax.keyword_op import parameters
from fuser_mlir.dialects.text import OWN_DIALECTS
from fuser_mlir.pipeline import PASSES
from fuser_mlir.scheduling.schedulers.registry import SCHEDULERS
from tests.support.paths import ROOT


def section(page, heading):
    text = (ROOT / "docs" / page).read_text("utf-8")
    level = heading.count("#")
    return re.search(rf"^{heading}\n(.*?)(?=^#{{1,{level}}} |\Z)", text, re.S | re.M)[1]


def entries(text):
    """Each piece of code in the first column of a table, with the row's other cells."""
    rows = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]
    return [(code, rest) for first, *rest in rows for code in re.findall("`(.*?)`", first)]


@pytest.mark.parametrize("dialect", OWN_DIALECTS, ids=lambda dialect: dialect.name)
def test_every_op_is_listed_with_its_parameters_in_order(dialect):
    known_ops = {op.name.partition(".")[2]: op for op in dialect.operations}
    listed = [code.split() for code, _ in entries(section("dialects.md", f"## `{dialect.name}`"))]
    if dialect.name == "fuser":
        listed += [[name] for name, _ in entries(section("dialects.md", "## Elementwise ops"))]
    assert {words[0] for words in listed} == known_ops.keys()
    for name, *words in listed:
        if not issubclass(op := known_ops[name], ElementwiseOp):
            known = {k: p for k, p in parameters(op).items() if k not in (op.LEAD, op.TRAILER)}
            shown = [word.rstrip(")") for word in words if word.strip("()") in known]
            assert shown == ["(" * p.optional + key for key, p in known.items()], name


def test_every_attribute_is_listed():
    sources = "".join(file.read_text("utf-8") for file in ROOT.glob("fuser_mlir/**/*.py"))
    constants = "".join(re.findall(r'^[A-Z_, ]+ = (".*)', sources, re.M))
    names = set(re.findall(r'"((?:fuser|nv)\.\w+)"', constants))
    assert {name for name, _ in entries(section("ir.md", "## Attributes"))} == names


def test_every_pass_is_listed():
    text = (ROOT / "docs" / "passes.md").read_text("utf-8")
    assert [name for name in PASSES if f"`{name}`" not in text] == []


def test_every_scheduler_says_what_it_takes():
    for name, (meaning,) in entries(section("passes.md", "## Schedulers").partition("###")[0]):
        assert meaning.startswith("Takes "), name


def test_every_parameter_of_a_scheduler_has_a_meaning():
    rows = re.findall(r"\| `(\w+)` \| \w.*\. \|", section("passes.md", "### Parameters"))
    assert set(rows) == {field.name for s in SCHEDULERS for field in fields(s.parameter_type)}


def test_help_describes_every_op():
    assert [name for name in ops.__all__ if not inspect.getdoc(getattr(ops, name))] == []
    assert "Computes `exp` for each element." in pydoc.render_doc(ops.exp)


def test_the_generated_pages_are_current():
    for page, text in runpy.run_path(str(ROOT / "docs" / "generate_ir.py"))["pages"]().items():
        assert page.read_text("utf-8") == text, "run python docs/generate_ir.py"


def test_every_layer_is_listed_in_order():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    listed = [name for name, _ in entries(section("architecture.md", "## Layers"))]
    layers = contracts["contracts"][0]["layers"]
    assert [name.removesuffix(".py").removesuffix("/") for name in listed] == layers[::-1]
