"""Draw a run in space and time: a line for each node, and an arrow for each message."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from bench.lab.findings import TRANSIT_MS, Arrow, Film, Mark
from bench.lab.report.markup import Markup, colour, legend, line, svg, tag, words

_WIDTH, _LEFT, _RIGHT = 1000, 110, 950
_TOP, _ROW, _BOW = 34, 64, 14
_SILENCE_MS = 2.5  # A longer one is drawn this long.
_LETTER = 8.4  # Roughly how wide one is.


def draw(film: Film) -> Markup:
    rows = {node: _TOP + _ROW * row for row, node in enumerate(sorted(film.names))}
    bottom = max(rows.values()) + _ROW // 2
    kinds = list(dict.fromkeys(arrow.kind for arrow in film.arrows))
    places = _places(film)
    shapes = list(_axis(places, bottom))
    for node, y in rows.items():
        shapes.append(line(_LEFT - 16, y, _WIDTH - 4, y, "life"))
        shapes.append(words(_LEFT - 24, y + 4, film.names[node], "end"))
    shapes += [_bar(mark, places, rows[mark.node]) for mark in film.marks]
    together: Counter[tuple[int, int, float]] = Counter()  # These bow apart, or one would hide all.
    for arrow in film.arrows:
        start = arrow.sender, arrow.receiver, arrow.sent_ms
        style = colour(kinds.index(arrow.kind))
        shapes.append(_arrow(arrow, places, rows, style, bow=_BOW * together[start]))
        together[start] += 1
    for node, y in rows.items():
        shapes += _labels([mark for mark in film.marks if mark.node == node], places, y)
    picture = svg(_WIDTH, bottom + 22, "A space-time diagram", *shapes)
    names = [kind.replace("_", " ") for kind in kinds]
    return tag("figure", legend(names), tag("div", picture, class_="wide"), class_="diagram")


def _end_ms(arrow: Arrow) -> float:
    return arrow.sent_ms + TRANSIT_MS if arrow.arrived_ms is None else arrow.arrived_ms


def _places(film: Film) -> dict[float, float]:
    """Where each moment goes, from left to right."""
    moments = {ms for arrow in film.arrows for ms in (arrow.sent_ms, _end_ms(arrow))}
    moments |= {ms for mark in film.marks for ms in (mark.from_ms, mark.to_ms)}
    lengths = {min(moments, default=0): 0.0}
    for before, after in pairwise(sorted(moments)):
        lengths[after] = lengths[before] + min(after - before, _SILENCE_MS)
    whole = max(lengths.values()) or 1
    return {ms: _LEFT + (_RIGHT - _LEFT) * length / whole for ms, length in lengths.items()}


def _axis(places: dict[float, float], y: float) -> Iterator[Markup]:
    first_ms, last_x = min(places), -math.inf
    yield words(_LEFT - 24, y + 14, "ms", "end faint")
    for ms, x in places.items():
        if x - last_x >= 80:
            last_x = x
            yield line(x, 8, x, y, "grid")
            yield words(x, y + 14, f"{ms - first_ms:,.1f}", "middle faint")


def _arrow(
    arrow: Arrow, places: dict[float, float], rows: dict[int, int], style: str, bow: float
) -> Markup:
    x1, y1 = places[arrow.sent_ms], rows[arrow.sender]
    x2, y2 = places[_end_ms(arrow)], rows[arrow.receiver]
    aside = bow / math.hypot(x2 - x1, y2 - y1)
    via_x, via_y = (x1 + x2) / 2 + aside * (y2 - y1), (y1 + y2) / 2 - aside * (x2 - x1)
    angle = math.degrees(math.atan2(y2 - via_y, x2 - via_x))
    arrived = arrow.arrived_ms is not None
    head = "M0 0L-8 3L-8 -3Z" if arrived else "M-4 -4L4 4M-4 4L4 -4"
    tip = tag("path", d=head, transform=f"translate({x2:.1f} {y2}) rotate({angle:.0f})")
    curve = f"M{x1:.1f} {y1}Q{via_x:.1f} {via_y:.1f} {x2:.1f} {y2}"
    shaft = tag("path", d=curve, class_="shaft" if arrived else "shaft lost")
    return tag("g", tag("title", arrow.kind), shaft, tip, class_=f"arrow {style}")


def _bar(mark: Mark, places: dict[float, float], y: float) -> Markup:
    left, right = places[mark.from_ms], places[mark.to_ms]
    if right - left < 6:
        return tag("circle", cx=left, cy=y, r=4, class_="mark")
    return tag("rect", x=left + 2, y=y - 5, width=right - left - 4, height=10, class_="bar")


def _labels(marks: list[Mark], places: dict[float, float], y: float) -> Iterator[Markup]:
    """Above the line; or below it, where that place is taken."""
    taken = {-11: -math.inf, 20: -math.inf}
    for mark in marks:
        x, half = (places[mark.from_ms] + places[mark.to_ms]) / 2, _LETTER * len(mark.label) / 2
        side = next((side for side in taken if taken[side] < x - half), 20)
        x = max(x, taken[side] + half)
        taken[side] = x + half + 4
        yield words(x, y + side, mark.label, "middle label")
