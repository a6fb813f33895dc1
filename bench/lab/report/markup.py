"""Build HTML and SVG. Whatever is not already `Markup` is escaped."""

import re
from html import escape

_COLOURS = 8  # As many as `style.css` has.


class Markup(str):
    pass


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """In an attribute's name, write `_` for `-`; and `class_` for `class`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_brief(value))}"'
        for key, value in attributes.items()
    )
    inside = "".join(each if isinstance(each, Markup) else escape(str(each)) for each in children)
    return Markup(f"<{name}{pairs}>{inside}</{name}>")


def _brief(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def svg(width: float, height: float, label: str, *shapes: Markup) -> Markup:
    return tag("svg", *shapes, viewBox=f"0 0 {width} {height}", role="img", aria_label=label)


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> Markup:
    return tag("path", d=f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}", class_=style)


def words(x: float, y: float, text: object, style: str = "middle") -> Markup:
    return tag("text", text, x=x, y=y, class_=style)


def colour(number: int) -> str:
    return f"c{number % _COLOURS}"


def legend(names: list[str]) -> Markup:
    keys = (tag("span", tag("i", class_=colour(i)), name) for i, name in enumerate(names))
    return tag("div", *keys, class_="legend")


def prose(docstring: str | None) -> list[Markup]:
    """Paragraphs, with `code` and *emphasis*. A line that opens with a label starts a new one."""
    paragraphs = []
    for text in re.split(r"\n\n|\n(?=Assumes:|From:)", (docstring or "").strip()):
        html = re.sub(r"`(.+?)`", r"<code>\1</code>", escape(" ".join(text.split())))
        html = re.sub(r"\*(\w+)\*", r"<em>\1</em>", html)
        html = re.sub(r"^(Promises|Assumes|From):", r"<b>\1:</b>", html)
        paragraphs.append(tag("p", Markup(html)))
    return paragraphs
