"""Draws a dot plot in SVG, which shows each system's time over the floor for each case."""

import math
from collections.abc import Sequence
from html import escape

from benchmarks.results import OURS, TITLES, Case

_COLORS = dict(
    zip(TITLES, ["#d55e00", "#009e73", "#0072b2", "#cc79a7", "#888888", "#e69f00"], strict=True)
)
_WIDTH, _LEFT, _RIGHT, _TOP, _LINE = 860, 240, 830, 70, 17
_TICKS = (1, 1.1, 1.25, 1.5, 2, 3, 4)
_LOWEST, _HIGHEST = 0.9, 4


def draw(cases: Sequence[Case], systems: Sequence[str]) -> str:
    bottom = _TOP + _LINE * len(cases)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for position, system in enumerate(systems):
        x = _LEFT + 120 * position
        parts += [_dot(system, x, 20), _text(x + 10, 24, TITLES[system], "start")]
    for tick in _TICKS:
        parts.append(_line(_x(tick), _TOP - 12, _x(tick), bottom, "#444" if tick == 1 else "#ddd"))
        parts.append(_text(_x(tick), _TOP - 18, f"{'≥' * (tick == _HIGHEST)}{tick}×", "middle"))
    for position, case in enumerate(cases):
        y = _TOP + _LINE * position
        parts += [_text(_LEFT - 12, y + 4, case.name, "end"), _line(_LEFT, y, _RIGHT, y, "#eee")]
        timed = [system for system in reversed(systems) if system in case.times]  # ours on top
        parts += [_dot(system, _x(case.times[system] / case.floor), y) for system in timed]
    caption = "time ÷ memory floor, log scale (lower is better)"
    parts.append(_text((_LEFT + _RIGHT) / 2, bottom + 20, caption, "middle"))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 32}"'
            ' font-family="sans-serif" font-size="12">',
            *parts,
            "</svg>\n",
        ]
    )


def _x(ratio: float) -> float:
    shown = min(max(ratio, _LOWEST), _HIGHEST)
    return _LEFT + (_RIGHT - _LEFT) * math.log(shown / _LOWEST, _HIGHEST / _LOWEST)


def _dot(system: str, x: float, y: float) -> str:
    color = _COLORS[system]
    paint = f'fill="{color if system == OURS else "none"}" stroke="{color}" stroke-width="2"'
    return f'<circle cx="{x:.1f}" cy="{y}" r="4" {paint}/>'


def _line(x1: float, y1: float, x2: float, y2: float, color: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}" stroke="{color}"/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
