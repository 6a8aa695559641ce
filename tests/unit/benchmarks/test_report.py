"""The tables and the chart that the benchmark writes from its rows."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks.report import PAGE, RESULTS, publish


def case(system, workload, **figures):
    row = {"system": system, "measure": "kernels", "suite": "headline", "workload": workload}
    card = {"device": "A card", "gb_per_s": 1000}
    return row | card | {"shape": [2, 8], "bytes": 100_000_000, "launches": 1} | figures


NET = {"measure": "training", "suite": "models", "workload": "Net", "device": "A card"}
ROWS = [
    case("fuser_mlir", "a", us=999.0),
    case("fuser_mlir", "a", us=100.0),
    case("fuser_mlir", "b", us=400.0, launches=2, replay_us=410.0, extra_bytes=500_000),
    case("fuser_mlir", "<c>", us=900.0),
    case("xla", "a", us=200.0),
    case("xla", "b", us=200.0),
    case("xla", "<c>", failed="AssertionError: an element is off"),
    case("baseline", "a", us=125.0),
    case("backend", "a", us=50.0),
    case("backend", "b", us=800.0),
    case("backend", "<c>", failed="AssertionError: an element is off"),
    case("fuser_mlir", "long", suite="awkward", us=75.0, device="A third", gb_per_s=4000),
    case("xla", "long", suite="awkward", us=100.0, device="A third", gb_per_s=4000),
    NET | {"system": "eager", "failed": "no memory"},
    *(
        NET | {"system": system, "ms": ms, "peak_bytes": 2e9, "first_step_s": ms[0] ** 2}
        for system, ms in {"fuser_mlir": [3, 1, 8], "inductor": [6], "inductor_graphs": [4]}.items()
    ),
    *(
        {"system": system, "measure": "program", "suite": "programs", "workload": "p", "us": us}
        | {
            "device": "Another card",
            "gb_per_s": 2000,
            "bytes": 100_000_000,
            "first_call_s": us / 30,
        }
        for system, us in [("backend", 60.0), ("inductor", 240.0), ("inductor_tuned", 120.0)]
    ),
]


@pytest.fixture
def report(tmp_path):
    def run(text):
        results, page = tmp_path / "rows.jsonl", tmp_path / "page.md"
        results.write_text("\n".join(map(json.dumps, ROWS)))
        page.write_text(text, encoding="utf-8")
        publish(results, page)
        return page.read_text(encoding="utf-8")

    return run


def test_a_program_is_compared_with_its_best_peer_and_its_own_cards_floor(report):
    lines = report("").splitlines()
    assert "| p | 50.0 | **60.0** | 240.0 | 120.0 | 1.20 | 0.50 |" in lines
    assert "On Another card. The geometric mean of the last column is 0.50." in lines


def test_the_awkward_suite_has_its_own_cards_floor(report):
    lines = report("").splitlines()
    assert "| long 2×8 | 25.0 | **75.0** | 100.0 | 3.00 | 0.75 |" in lines
    assert "On A third. The geometric mean of the last column is 0.75." in lines


def test_the_tables_take_the_latest_rows_and_compare_on_common_cases(report):
    lines = report("").splitlines()
    assert "| a 2×8 | 100.0 | **100.0** | 200.0 | 1.00 | 0.50 |" in lines
    assert "| <c> 2×8 | 100.0 | **900.0** | failed | 9.00 | – |" in lines
    assert "| headline: cases right, of 3 | 3 | 2 |" in lines
    assert "| headline: geometric mean ÷ floor, 2 cases | 2.000 | 2.000 |" in lines
    assert "| b 2×8 | 2 | 0.50 | 400.0 | 410.0 |" in lines
    assert "| headline | 2 of 3 | 1.000 | 2.00 (b 2×8) |" in lines
    assert "| headline | 1 of 1 | 0.800 | 0.80 (a 2×8) |" in lines
    assert "| programs | 2.00 | 2.00 | 0.25 | 0.50 |" in lines
    assert "| Net | 3.00 | – | 6.00 | 4.00 | – | 0.50 | 0.75 | 1.00 | 0.25 |" in lines


def test_a_table_without_rows_is_named_in_place_of_a_section(report):
    lines = report("").splitlines()
    (note,) = (line for line in lines if "not been measured" in line)
    assert "gallery" in note and "## Gallery" not in lines
    assert ", models" not in note and "## Models" in lines


def test_an_earlier_page_of_results_is_replaced(report):
    page = report("")
    assert "On A card." in page
    assert report(page.replace("A card", "A stale card")) == page


def test_another_file_is_not_overwritten(report, tmp_path):
    with pytest.raises(SystemExit, match="not a page of results"):
        report("Prose that must not be lost.")
    assert (tmp_path / "page.md").read_text() == "Prose that must not be lost."


def test_the_manual_has_the_stored_results(tmp_path):
    publish(RESULTS, tmp_path / PAGE.name)
    for file in (PAGE, PAGE.with_suffix(".svg"), PAGE.with_name("models.svg")):
        written = (tmp_path / file.name).read_text("utf-8")
        assert file.read_text("utf-8") == written, "run python -m benchmarks.report"


def test_the_chart_has_a_dot_for_each_time_and_keeps_names_as_text(report, tmp_path):
    report("")
    chart = ElementTree.parse(tmp_path / "page.svg")
    assert len(chart.findall("{*}circle")) == 5 + 2  # the legend has one for each system
    assert "<c> 2×8" in [text.text for text in chart.findall("{*}text")]


def test_the_models_chart_measures_from_the_best_peer(report, tmp_path):
    report("")
    chart = ElementTree.parse(tmp_path / "models.svg")
    (one,) = (text.get("x") for text in chart.findall("{*}text") if text.text == "1×")
    graphs, default, ours = (dot.get("cx") for dot in chart.findall("{*}circle")[5:])
    assert float(ours) < float(graphs) == float(one) < float(default)
