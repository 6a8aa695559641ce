"""The examples in docs/domains.md print what the page says."""

import re

from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.pipeline import run_passes
from fuser_mlir.tools.pass_lists import parse_passes
from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "domains.md").read_text("utf-8")


def test_examples():
    examples = re.findall(r"```mlir\n// (\S+)\n(.*?)```\n```text\n(.*?)```", PAGE, re.DOTALL)
    assert len(examples) == PAGE.count("```mlir") > 0
    for passes, source, shown in examples:
        module = parse_module(source)
        run_passes(module, parse_passes(passes), verify=True)
        for line in shown.splitlines():
            assert line in print_module(module)
