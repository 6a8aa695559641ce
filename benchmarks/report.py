"""Rewrites the tables and the chart of the performance page from a results file.

Each table lies between `<!-- begin NAME -->` and `<!-- end NAME -->`, and is added at the end if
the page lacks those markers. The rest of the page is left alone.
"""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.chart import draw
from benchmarks.results import (
    BACKEND,
    GALLERY_SYSTEMS,
    OURS,
    PROGRAM_SYSTEMS,
    TITLES,
    Case,
    Results,
    Row,
)

_ROOT = Path(__file__).parent.parent
RESULTS = _ROOT / "benchmarks" / "results.jsonl"
PAGE = _ROOT / "docs" / "performance.md"
_SUITES = ("headline", "sweep")
_PRODUCT_SUITES = ("products", "decode", "more_products", "plain", "attention", "more_attention")
"""These have no column for the floor, which says little about the tensor cores."""
_MODEL_SYSTEMS = {
    OURS: "fuser-mlir",
    f"{OURS}_graphs": "with graphs",
    "inductor": "torch.compile",
    "inductor_graphs": "with graphs",
    "eager": "eager",
}
_MISSING = "–"


def publish(results_file: Path, page: Path) -> None:
    results = Results(results_file)
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n"
    parts = dict(tables(results))
    page.parent.mkdir(parents=True, exist_ok=True)
    if cases := [case for case in results.cases("headline") if case.times]:
        chart = page.with_suffix(".svg")
        chart.write_text(draw(cases, results.systems), encoding="utf-8")
        parts["chart"] = f"![Time ÷ memory floor for each headline case]({chart.name})"
    for name, part in parts.items():
        text = with_part(text, name, part)
    page.write_text(text, encoding="utf-8")
    print(parts.get("summary", ""), f"wrote {page}", sep="\n")


def with_part(text: str, name: str, part: str) -> str:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    before, found, rest = text.partition(begin)
    if not found:
        return f"{text}\n{begin}\n{part}\n{end}\n"
    if end not in rest:
        raise SystemExit(f"the page has {begin} but no {end} after it")
    return f"{before}{begin}\n{part}\n{end}{rest.partition(end)[2]}"


def tables(results: Results) -> Iterator[tuple[str, str]]:
    titles = [TITLES[system] for system in results.systems]
    if devices := sorted(set(results.figures("bandwidth", "device").values())):
        yield "device", f"{' and '.join(devices)}, which copies {results.gb_per_s:,.0f} GB/s."
    if summary := [
        [label, *(_cell(figures.get(system), style) for system in results.systems)]
        for label, figures, style in _summary(results)
        if figures
    ]:
        yield "summary", _table(["", *titles], summary)
    for suite in _SUITES:
        if cases := results.cases(suite):
            header = ["Case, µs", "floor", *titles, "÷ floor", "÷ best peer"]
            yield suite, _table(header, (_times(case, results.systems) for case in cases))
    everything = [case for suite in _SUITES for case in results.cases(suite)]
    if several := [c for c in everything if c.rows.get(OURS, {}).get("launches", 0) > 1]:
        captured = [system for system in results.systems if system != "xla"]
        replays = [f"{TITLES[system]}, replayed" for system in captured]
        header = ["Case", "launches", "extra memory, MB", "kernels, µs", *replays]
        yield "launches", _table(header, (_launches(case, captured) for case in several))
    if backend := list(_through_backend(results)):
        header = ["Suite", "cases right", "geometric mean ÷ the builder's", "worst case"]
        yield "backend", _table(header, backend)
    for suite in ("programs", "more_programs", *_PRODUCT_SUITES):
        if programs := results.programs(suite):
            peers = (s for s in PROGRAM_SYSTEMS[1:] if any(s in case.rows for case in programs))
            has_floor = suite not in _PRODUCT_SUITES
            yield suite, _with_own_card("Program", programs, [OURS, *peers], has_floor)
    if gallery := results.programs("gallery"):
        yield "gallery", _gallery(gallery, results)
    if awkward := results.cases("awkward"):
        ran = [system for system in TITLES if any(system in case.rows for case in awkward)]
        yield "awkward", _with_own_card("Case", awkward, ran)
    if models := _models(results):
        yield "models", models
    if scaling := list(_scaling(results)):
        yield "scaling", _table(["Graph", "ops", "CPU s", "ops", "CPU s", "ratio"], scaling)


def _summary(results: Results) -> Iterator[tuple[str, Mapping[str, float], str]]:
    for suite in _SUITES:
        cases = results.cases(suite)
        right = {s: sum(s in c.times for c in cases) for s in results.systems}
        ran = [system for system in right if right[system]]
        if common := [case for case in cases if all(system in case.times for system in ran)]:
            means = {s: geometric_mean(c.times[s] / c.floor for c in common) for s in ran}
            worst = {s: max(c.times[s] / min(c.times.values()) for c in common) for s in ran}
            yield f"{suite}: cases right, of {len(cases)}", {s: right[s] for s in ran}, "d"
            yield f"{suite}: geometric mean ÷ floor, {len(common)} cases", means, ".3f"
            yield f"{suite}: worst case ÷ the fastest system", worst, ".2f"
    first_calls: dict[str, list[float]] = {}
    for row in results.rows("kernels"):
        if row["suite"] == "headline" and "first_call_s" in row:
            first_calls.setdefault(row["system"], []).append(row["first_call_s"])
    warm = {s: 1e3 * t for s, t in results.figures("warm_start", "first_call_s").items()}
    yield "Host time per call, rmsnorm 8×4096, µs", results.figures("call_overhead", "us"), ".1f"
    yield "First call, cold, median, s", {s: median(t) for s, t in first_calls.items()}, ".2f"
    yield "First call in a new process, warm disk cache, ms", warm, ".0f"
    yield "Compiles for 1,000 row counts", results.figures("row_counts", "compiles"), "d"


def _times(case: Case, systems: Sequence[str]) -> list[str]:
    times, ours, peer = case.times, case.times.get(OURS), case.best_peer

    def time(system: str) -> str:
        if system not in times:
            return "failed" if system in case.rows else _MISSING
        text = f"{times[system]:.1f}"
        return f"**{text}**" if times[system] == min(times.values()) else text

    ratios = [_cell(ours / base if ours and base else None, ".2f") for base in (case.floor, peer)]
    return [case.name, _cell(case.floor or None, ".1f"), *map(time, systems), *ratios]


def _with_own_card(
    subject: str, cases: Sequence[Case], systems: Sequence[str], has_floor: bool = True
) -> str:
    header = [f"{subject}, µs", "floor", *(TITLES[s] for s in systems), "÷ floor", "÷ best peer"]
    shown = [n for n, title in enumerate(header) if has_floor or "floor" not in title]
    table = (header, *(_times(case, systems) for case in cases))
    header, *lines = ([line[n] for n in shown] for line in table)
    rows = [row for case in cases for row in case.rows.values()]
    note = f"On {' and '.join(sorted({row['device'] for row in rows if 'device' in row}))}."
    if ratios := [c.times[OURS] / c.best_peer for c in cases if OURS in c.times and c.best_peer]:
        note += f" The geometric mean of the last column is {geometric_mean(ratios):.2f}."
    return f"{_table(header, lines)}\n\n{note}"


def _gallery(cases: Sequence[Case], results: Results) -> str:
    """Compares `jit` with both backends, on the device and then on the host."""
    lines = [(case.name, [case.times.get(s) for s in ("jit", OURS, "inductor")]) for case in cases]
    timed = [times for _, times in lines if all(times)]
    means = [geometric_mean([row[n] for row in timed]) if timed else None for n in range(3)]
    lines.append(("Geometric mean", means))
    for label, figure in (
        ("Host: a small op", "us"),
        ("Host: with its backward pass", "training_us"),
    ):
        lines.append(
            (label, list(map(results.figures("op_overhead", figure).get, GALLERY_SYSTEMS)))
        )

    def cells(label: str, times: Sequence[float | None]) -> list[str]:
        ratios = (times[0] / other if times[0] and other else None for other in times[1:])
        return [label, *(_cell(time, ".1f") for time in times), *(_cell(r, ".2f") for r in ratios)]

    header = ["Op, µs", "`jit`", "our backend", "Inductor", "÷ our backend", "÷ Inductor"]
    devices = {row["device"] for case in cases for row in case.rows.values() if "device" in row}
    return (
        f"{_table(header, (cells(*line) for line in lines))}\n\nOn {' and '.join(sorted(devices))}."
    )


def _launches(case: Case, systems: Sequence[str]) -> list[str]:
    ours = case.rows[OURS]
    extra = _cell(ours["extra_bytes"] / 1e6 if "extra_bytes" in ours else None, ".2f")
    replays = [_cell(case.rows.get(system, {}).get("replay_us"), ".1f") for system in systems]
    return [case.name, str(ours["launches"]), extra, f"{ours['us']:.1f}", *replays]


def _through_backend(results: Results) -> Iterator[list[str]]:
    for suite in _SUITES:
        cases = [case for case in results.cases(suite, (OURS, BACKEND)) if len(case.rows) == 2]
        if ratios := {c.name: c.times[BACKEND] / c.times[OURS] for c in cases if len(c.times) == 2}:
            worst = max(ratios, key=ratios.__getitem__)
            right, mean = f"{len(ratios)} of {len(cases)}", geometric_mean(ratios.values())
            yield [suite, right, f"{mean:.3f}", f"{ratios[worst]:.2f} ({worst})"]


def _models(results: Results) -> str | None:
    rows: dict[str, dict[str, Row]] = {}
    for row in (row for row in results.rows("training") if "failed" not in row):
        rows.setdefault(row["workload"], {})[row["system"]] = row | {"ms": median(row["ms"])}
    lines = {name: _model_figures(by_system) for name, by_system in rows.items()}
    if not lines:
        return None
    ratios = list(zip(*lines.values(), strict=True))[len(_MODEL_SYSTEMS) :]
    means = (geometric_mean(filter(None, each)) if any(each) else None for each in ratios)
    lines["geometric mean"] = [*[None] * len(_MODEL_SYSTEMS), *means]
    header = ["Step, ms", *_MODEL_SYSTEMS.values(), "default", "best", "memory", "first step"]
    cells = ([name, *(_cell(x, ".2f") for x in figures)] for name, figures in lines.items())
    devices = {row["device"] for each in rows.values() for row in each.values()}
    return f"{_table(header, cells)}\n\nOn {' and '.join(sorted(devices))}."


def _model_figures(rows: Mapping[str, Row]) -> list[float | None]:
    """Lists the systems' times, and then four ratios of ours to the peers'."""

    def ratio(name: str, ours: Sequence[str], peers: Sequence[str]) -> float | None:
        own, best = (
            min((rows[s][name] for s in side if s in rows), default=0) for side in (ours, peers)
        )
        return own / best if own and best else None

    systems, defaults = list(_MODEL_SYSTEMS), ([OURS], ["inductor"])
    return [
        *(rows[system]["ms"] if system in rows else None for system in systems),
        ratio("ms", *defaults),
        ratio("ms", systems[:2], systems[2:]),
        ratio("peak_bytes", *defaults),
        ratio("first_step_s", *defaults),
    ]


def _scaling(results: Results) -> Iterator[list[str]]:
    rows = results.rows("scaling")
    for graph in dict.fromkeys(row["graph"] for row in rows):
        points = [(row["ops"], row["s"]) for row in rows if row["graph"] == graph]
        (few, short), (many, long) = min(points), max(points)
        yield [graph, f"{few:,}", f"{short:.1f}", f"{many:,}", f"{long:.1f}", f"{long / short:.1f}"]


def _cell(value: float | None, style: str) -> str:
    return _MISSING if value is None else format(value, style)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args()
    if not options.results.is_file():
        parser.error(f"{options.results} does not exist: run `python -m benchmarks` first")
    publish(options.results, options.page)
