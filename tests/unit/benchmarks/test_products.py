"""The suites of products: their shapes, and their tables."""

import json

import torch

from benchmarks.plain_products import PLAIN
from benchmarks.report import tables
from benchmarks.results import Results


def test_the_plain_products_differ_in_shape_or_layout():
    with torch.device("meta"):
        operands = [case.inputs() for case in PLAIN.values()]
    assert all(a.size(-1) == b.size(-2) for a, b in operands)
    assert len({(a.shape, a.stride(), b.shape, b.stride()) for a, b in operands}) == 40


def test_an_expert_counts_as_a_peer(tmp_path):
    case = {"measure": "program", "suite": "products", "workload": "p", "device": "A card"}
    case["first_call_s"] = 1.0
    times = {"backend": 60.0, "eager": 200.0, "expert": 120.0}
    rows = (json.dumps({**case, "system": system, "us": us}) for system, us in times.items())
    (path := tmp_path / "results.jsonl").write_text("\n".join(rows))
    header, _, line, *_ = dict(tables(Results(path)))["products"].splitlines()
    assert header == "| Program, µs | fuser-mlir | eager | expert | ÷ best peer |"
    assert line == "| p | **60.0** | 200.0 | 120.0 | 0.50 |"
