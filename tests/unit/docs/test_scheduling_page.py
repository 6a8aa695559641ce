"""The examples of docs/scheduling.md."""

import re

import numpy as np

from fuser_mlir import FusionDefinition
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "scheduling.md"


def examples(language):
    """Each example, after as many blank lines as put it on its line of the page."""
    text = PAGE.read_text(encoding="utf-8")
    found = re.finditer(f"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, example.start(1)) + example[1] for example in found]


def test_python_examples():
    scope = {}
    for example in examples("python"):
        exec(compile(example, str(PAGE), "exec"), scope)
    assert "model" in scope, "the last example did not run"


def test_mlir_example():
    (text,) = examples("mlir")
    x = np.arange(300, dtype=np.float32).reshape(3, 100)
    np.testing.assert_array_equal(FusionDefinition.from_mlir(text).execute([x])[0], x.sum(1))
