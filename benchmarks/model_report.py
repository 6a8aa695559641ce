"""Makes the tables and the chart of whole models."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from benchmarks.chart import Mark, Scale, draw
from benchmarks.markdown import cell, table
from benchmarks.results import OURS, Row

_MARKS = {
    OURS: Mark("fuser-mlir", "#d55e00", True),
    f"{OURS}_graphs": Mark("fuser-mlir, graphs", "#e69f00", True),
    "inductor": Mark("torch.compile", "#0072b2"),
    "inductor_graphs": Mark("torch.compile, graphs", "#56b4e9"),
    "eager": Mark("eager", "#888888"),
}
_OWN, _PEERS = list(_MARKS)[:2], list(_MARKS)[2:]
_SCALE = Scale("a step's time ÷ the best peer's", 0.3, (0.35, 0.5, 0.7, 1, 1.5, 2, 3))

Models = Mapping[str, Mapping[str, Row]]
"""Each model has a row for each system."""


def models_table(models: Models) -> str:
    lines = {name: _figures(rows) for name, rows in models.items()}
    ratios = list(zip(*lines.values(), strict=True))[len(_MARKS) :]
    means = (geometric_mean(filter(None, each)) if any(each) else None for each in ratios)
    lines["geometric mean"] = [*[None] * len(_MARKS), *means]
    titles = (mark.title for mark in _MARKS.values())
    header = ["Step, ms", *titles, "default", "best", "memory", "first step"]
    cells = ([name, *(cell(x, ".2f") for x in figures)] for name, figures in lines.items())
    devices = {row["device"] for each in models.values() for row in each.values()}
    return f"{table(header, cells)}\n\nOn {' and '.join(sorted(devices))}."


def models_chart(models: Models) -> str:
    ratios = {
        name: {system: row["ms"] / best for system, row in rows.items()}
        for name, rows in models.items()
        if (best := _least(rows, "ms", _PEERS))
    }
    return draw(ratios, _MARKS, _SCALE)


def _least(rows: Mapping[str, Row], figure: str, systems: Sequence[str]) -> float:
    return min((rows[system][figure] for system in systems if system in rows), default=0)


def _figures(rows: Mapping[str, Row]) -> list[float | None]:
    """Lists the systems' times, and then four ratios of ours to the peers'."""

    def ratio(figure: str, count: int) -> float | None:
        own, best = (_least(rows, figure, side[:count]) for side in (_OWN, _PEERS))
        return own / best if own and best else None

    return [
        *(rows[system]["ms"] if system in rows else None for system in _MARKS),
        ratio("ms", 1),
        ratio("ms", len(_PEERS)),
        ratio("peak_bytes", 1),
        ratio("first_step_s", 1),
    ]
