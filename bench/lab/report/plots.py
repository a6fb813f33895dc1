"""Draw one figure, with a line for each algorithm."""

import math
from collections.abc import Callable, Sequence

from bench.lab.algorithm import Plot
from bench.lab.report.markup import Markup, colour, line, svg, tag, words

Points = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT = 480, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 464, 12, 208


def draw(plot: Plot, lines: Sequence[Points]) -> Markup:
    xs = sorted({x for points in lines for x, _ in points})
    ys = [y for points in lines for _, y in points]
    ticks = _decades(ys) if plot.logarithmic else _round_steps(max(ys))
    to_x = _scale(xs[0], xs[-1], _LEFT, _RIGHT, logarithmic=not plot.sweep)
    to_y = _scale(ticks[0], ticks[-1], _BOTTOM, _TOP, plot.logarithmic)
    x_label = f"{plot.against}, at N = {plot.sweep.n}" if plot.sweep else plot.against
    shapes = [words((_LEFT + _RIGHT) / 2, _HEIGHT - 6, x_label)]
    shapes += [words(to_x(x), _BOTTOM + 18, f"{x:g}") for x in xs]
    for y in ticks:
        shapes.append(line(_LEFT, to_y(y), _RIGHT, to_y(y), "grid"))
        shapes.append(words(_LEFT - 10, to_y(y) + 4, f"{y:,g}", "end"))
    for number, points in enumerate(lines):
        places = [(to_x(x), to_y(y)) for x, y in points]
        # Dashes and rings differ from line to line, so that one does not hide its equal.
        dashes = "none" if number % 2 == 0 else "6 5"
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        rings = (tag("circle", cx=x, cy=y, r=2 + number * 0.7) for x, y in places)
        stroke = tag("polyline", points=path, stroke_dasharray=dashes)
        shapes.append(tag("g", stroke, *rings, class_=f"series {colour(number)}"))
    title = plot.figure + (" (log scale)" if plot.logarithmic else "")
    return tag("figure", tag("figcaption", title), svg(_WIDTH, _HEIGHT, title, *shapes))


def _scale(
    low: float, high: float, start: float, end: float, logarithmic: bool
) -> Callable[[float], float]:
    bend: Callable[[float], float] = math.log if logarithmic else float
    span = bend(high) - bend(low) or 1
    return lambda value: start + (end - start) * (bend(value) - bend(low)) / span


def _decades(values: Sequence[float]) -> list[float]:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    return [10.0**power for power in range(low, high + 1)]


def _round_steps(most: float) -> list[float]:
    most = most or 1
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * times for times in (1, 2, 5, 10) if 5 * unit * times >= most)
    return [step * count for count in range(math.ceil(most / step) + 1)]
