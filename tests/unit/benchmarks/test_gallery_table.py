"""The gallery's table compares `jit` with each backend."""

import json

from benchmarks.report import tables
from benchmarks.results import Results


def test_the_ratios_and_a_system_that_failed(tmp_path):
    case = {"measure": "program", "suite": "gallery", "workload": "rope", "device": "A card"}
    rows = [{**case, "system": "jit", "us": 50.0}, {**case, "system": "backend", "us": 40.0}]
    rows.append({**case, "system": "inductor", "failed": "it hung"})
    (path := tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, rows)))
    lines = dict(tables(Results(path)))["gallery"].splitlines()
    assert lines[2] == "| rope | 50.0 | 40.0 | – | 1.25 | – |"
