"""Draw how many times better than etcd each row is, with its spread, as SVG.

The background is clear, and the colours are mid-tones, which show on both white and black.
"""

import math
from collections.abc import Iterator, Sequence
from html import escape

from bench.compare.results import Outcome
from bench.compare.targets import AtLeast

INK, AHEAD, BEHIND = "#767f89", "#2f81f7", "#d9600f"
WIDTH, LEFT, RIGHT, TOP, LINE = 920, 420, 860, 60, 18
TICKS = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16]  # What lies beyond is drawn at the edge.
LEGEND = "Times better than etcd's best interface. Line: range over rounds. Hollow: etcd wins."


def svg(outcomes: Sequence[Outcome]) -> str:
    marks: list[str] = []
    y = TOP
    for outcome in outcomes:
        y += LINE
        marks += _row(outcome, y)
    y += LINE // 2
    height = y + 2 * LINE
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="12" fill="{INK}">'
    )
    legend = [f"<title>{LEGEND}</title>", _text(WIDTH / 2, 16, LEGEND, 'text-anchor="middle"')]
    return "\n".join([head, *legend, *_axis(y), *marks, "</svg>\n"])


def _axis(bottom: int) -> Iterator[str]:
    for tick in TICKS:
        x = _x(tick)
        yield _line(x, TOP, x, bottom, INK, f'opacity="{1 if tick == 1 else 0.25}"')
        for y in (TOP - 12, bottom + 12):
            yield _text(x, y, f"{tick:g}x", 'text-anchor="middle"')


def _row(outcome: Outcome, y: int) -> Iterator[str]:
    def better(ratio: float | None) -> float:
        assert ratio
        return ratio if isinstance(outcome.row.target, AtLeast) else 1 / ratio

    times = better(outcome.ratio())
    rounds = [_x(better(ratio)) for ratio in outcome.ratios() if ratio]
    colour, inside = (AHEAD, AHEAD) if times >= 1 else (BEHIND, "none")
    yield _text(LEFT - 12, y, outcome.row.title.replace("`", ""), 'text-anchor="end"')
    yield _line(min(rounds), y, max(rounds), y, colour, 'stroke-width="2"')
    paint = f'fill="{inside}" stroke="{colour}" stroke-width="2"'
    yield f'<circle cx="{_x(times)}" cy="{y}" r="4" {paint}/>'
    yield _text(
        WIDTH - 8, y, f"{times:.{2 if times < 10 else 0}f}x", f'text-anchor="end" fill="{colour}"'
    )


def _x(times: float) -> float:
    share = math.log(times / TICKS[0], TICKS[-1] / TICKS[0])
    return round(LEFT + (RIGHT - LEFT) * min(max(share, 0), 1), 1)


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, style: str) -> str:
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}" {style}/>'


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x}" y="{y + 4}" {style}>{escape(words)}</text>'
