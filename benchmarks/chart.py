"""Draws a dot plot in SVG, with a line for each case and a dot for each system's ratio."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _LEFT, _RIGHT, _TOP, _LINE = 860, 240, 830, 70, 17


class Mark(NamedTuple):
    title: str
    color: str
    is_filled: bool = False


class Scale(NamedTuple):
    caption: str
    lowest: float
    ticks: Sequence[float]
    """A ratio beyond the last tick is drawn on it."""

    def x(self, ratio: float) -> float:
        shown = min(max(ratio, self.lowest), self.ticks[-1])
        share = math.log(shown / self.lowest, self.ticks[-1] / self.lowest)
        return _LEFT + (_RIGHT - _LEFT) * share


def draw(cases: Mapping[str, Mapping[str, float]], marks: Mapping[str, Mark], scale: Scale) -> str:
    """Each case has the ratios of some systems. The first mark is drawn on top."""
    bottom, x = _TOP + _LINE * len(cases), 20
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for mark in marks.values():
        parts += [_dot(mark, x, 20), _text(x + 10, 24, mark.title, "start")]
        x += 40 + 7 * len(mark.title)
    for tick in scale.ticks:
        x, label = scale.x(tick), f"{'≥' * (tick == scale.ticks[-1])}{tick}×"
        parts.append(_line(x, _TOP - 12, x, bottom, "#444" if tick == 1 else "#ddd"))
        parts.append(_text(x, _TOP - 18, label, "middle"))
    for position, (name, ratios) in enumerate(cases.items()):
        y = _TOP + _LINE * position
        parts += [_text(_LEFT - 12, y + 4, name, "end"), _line(_LEFT, y, _RIGHT, y, "#eee")]
        parts += [_dot(marks[s], scale.x(ratios[s]), y) for s in reversed([*marks]) if s in ratios]
    caption = f"{scale.caption}, log scale (lower is better)"
    parts.append(_text((_LEFT + _RIGHT) / 2, bottom + 20, caption, "middle"))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 32}"'
            ' font-family="sans-serif" font-size="12">',
            *parts,
            "</svg>\n",
        ]
    )


def _dot(mark: Mark, x: float, y: float) -> str:
    paint = f'fill="{mark.color if mark.is_filled else "none"}" stroke="{mark.color}"'
    return f'<circle cx="{x:.1f}" cy="{y}" r="4" {paint} stroke-width="2"/>'


def _line(x1: float, y1: float, x2: float, y2: float, color: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}" stroke="{color}"/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
