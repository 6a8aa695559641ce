"""The examples of docs/tutorial.md print what the page shows."""

import re
import runpy

from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "tutorial.md").read_text("utf-8")


def test_the_examples_print_what_the_page_shows(tmp_path, capsys):
    script = tmp_path / "example.py"
    script.write_text("".join(re.findall("```python\n(.*?)```", PAGE, re.S)), "utf-8")
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    shown = "".join(re.findall("```text\n(.*?)```", PAGE, re.S)).splitlines()
    assert shown and [line for line in shown if line.strip() not in printed] == []
