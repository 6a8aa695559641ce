"""Files as a release wrote them. They are never edited, since later releases must read them."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from fuser_mlir.dialects.text import parse_module
from fuser_mlir.runtime.execution.sharded import executor_for
from fuser_mlir.tools import opt, run
from tests.support.paths import ROOT

STORED = Path(__file__).with_name("stored")


def op_names(text):
    return re.findall(r'^ *(?:%[^=\n]*= )?"?(\w+\.\w+)', text, re.M)


@pytest.mark.parametrize("file", sorted(STORED.glob("*.mlir")), ids=lambda file: file.name)
def test_it_opens_whole_and_compiles(file, capsys):
    assert opt.main([str(file)]) == 0
    assert op_names(capsys.readouterr().out) == op_names(file.read_text()) != []
    assert opt.main([str(file), "-p", "fuser-pipeline", "-t", "cuda"]) == 0
    assert "__global__" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name", ["from_the_builder.mlir", "with_sched_ops.mlir", "with_windows.mlir"]
)
def test_it_runs_and_agrees_with_the_reference(name):
    assert run.main([str(STORED / name)]) == 0


def test_the_changelogs_snippet_opens_a_serialized_fusion_cache(monkeypatch):
    (snippet,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.S
    )
    monkeypatch.chdir(STORED)
    exec(snippet, scope := {})
    sum_of_squares, scaled_rows = scope["definitions"]
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    np.testing.assert_array_equal(sum_of_squares.execute([x])[0], (x * x).sum(1))
    np.testing.assert_array_equal(scaled_rows.execute([x, np.array([3, 1]), 2.0])[0], 2 * x[[3, 1]])


@pytest.mark.parametrize(
    "stage, passes", [("segmented", "auto-schedule,lower"), ("scheduled", "lower")]
)
def test_segments_that_end_in_a_scan_a_sort_or_a_scatter_are_migrated(stage, passes, capsys):
    assert opt.main([str(STORED / f"scan_sort_scatter_{stage}.mlir"), "-p", passes]) == 0
    x = np.ones((3, 1500), ml_dtypes.bfloat16)
    x[:, 100:] = -1
    executor = executor_for(parse_module(capsys.readouterr().out))
    sums, top, marked = executor.run([x, np.full((3, 4), 200)], None)
    assert (sums == np.cumsum(x.astype(float), 1).astype(x.dtype)).all()
    assert top.tolist() == [[99, 98]] * 3
    assert np.argwhere(marked != x).tolist() == [[row, 200] for row in range(3)]
