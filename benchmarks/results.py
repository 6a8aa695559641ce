"""Reads the rows of a results file. Of two rows for the same measurement, the later counts."""

import json
import statistics
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]

OURS = "fuser_mlir"
TITLES = {
    OURS: "fuser-mlir",
    "nvfuser": "nvFuser",
    "inductor": "torch.compile",
    "inductor_tuned": "torch.compile, tuned",
    "xla": "XLA",
    "eager": "eager",
    "expert": "expert",
}
BACKEND = "backend"
"""This system is fuser-mlir behind torch.compile. It is not a peer, and has its own tables."""
BASELINE = "baseline"
"""This system is another version of fuser-mlir."""
HOST_SYSTEMS = (OURS, BACKEND, "nvfuser", "inductor", "xla")
PROGRAM_SYSTEMS = (BACKEND, "inductor", "inductor_tuned", "eager", "expert")
GALLERY_SYSTEMS = ("jit", BACKEND, "inductor")
_OWN_TABLES = ("training", "program", "op_overhead")
_IDENTITY = ("system", "measure", "suite", "workload", "shape", "graph", "ops")


class Case(NamedTuple):
    name: str
    rows: dict[str, Row]

    @property
    def floor(self) -> float:
        """Returns the microseconds that memory needs for the bytes that must move."""
        sized = (row for row in self.rows.values() if "bytes" in row)
        return max((row["bytes"] / row["gb_per_s"] / 1e3 for row in sized), default=0)

    @property
    def times(self) -> dict[str, float]:
        """Returns the times of the systems that got the right result."""
        return {system: row["us"] for system, row in self.rows.items() if "us" in row}

    @property
    def best_peer(self) -> float | None:
        return min((us for system, us in self.times.items() if system != OURS), default=None)


class Results:
    def __init__(self, path: Path) -> None:
        rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        self._rows = list({repr([row.get(k) for k in _IDENTITY]): row for row in rows}.values())
        timed = {row["system"] for row in self._rows if row["measure"] not in _OWN_TABLES}
        self.systems = [system for system in TITLES if system in timed]

    def rows(self, measure: str) -> list[Row]:
        return [row for row in self._rows if row["measure"] == measure]

    def figures(self, measure: str, name: str) -> dict[str, Any]:
        """Returns one figure of a measure, by system."""
        return {row["system"]: row[name] for row in self.rows(measure) if name in row}

    def programs(self, suite: str) -> list[Case]:
        """Returns a case for each program, in which the backend stands for fuser-mlir."""
        grouped: dict[str, dict[str, Row]] = {}
        for row in (row for row in self.rows("program") if row["suite"] == suite):
            system = OURS if row["system"] == BACKEND else row["system"]
            grouped.setdefault(row["workload"], {})[system] = row
        return [Case(name, rows) for name, rows in grouped.items()]

    def models(self, suite: str) -> dict[str, dict[str, Row]]:
        """Returns each model's rows by system, with the median of their times."""
        grouped: dict[str, dict[str, Row]] = {}
        for row in self.rows("training"):
            if row["suite"] == suite and "failed" not in row:
                ms = statistics.median(row["ms"])
                grouped.setdefault(row["workload"], {})[row["system"]] = row | {"ms": ms}
        return grouped

    def cases(self, suite: str, systems: Container[str] = TITLES) -> list[Case]:
        grouped: dict[str, dict[str, Row]] = {}
        for row in self.rows("kernels"):
            if row["suite"] == suite and row["system"] in systems:
                name = f"{row['workload']} {'×'.join(map(str, row['shape']))}"
                grouped.setdefault(name, {})[row["system"]] = row
        return [Case(name, rows) for name, rows in grouped.items()]
