"""The examples of docs/explain.md."""

import re
from pathlib import Path

from tests.support.paths import ROOT

TEXT = (ROOT / "docs" / "explain.md").read_text("utf-8")


def test_the_examples_print_what_the_page_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "example.py").write_text(
        "".join(re.findall("```python\n(.*?)```", TEXT, re.S))
    )
    exec(compile(script.read_text(), str(script), "exec"), {})
    printed = capsys.readouterr().out.splitlines()
    (shown,) = re.findall("```text\n(.*?)```", TEXT, re.S)
    # The rest depends on the device, and on how the schedulers are tuned.
    stable = re.findall(r"^(?:boundary|  because|  ops|  reads|.*example\.py).*", shown, re.M)
    assert len(stable) > 5 and set(stable) <= set(printed)
    assert "<h2>Passes</h2>" in Path("report.html").read_text()
