// A line chart of the last few minutes, drawn at its real size so that its text is not stretched.

import { svg } from "./dom.js";
import { duration } from "./format.js";

const [HEIGHT, TOP, RIGHT, BOTTOM, LEFT] = [176, 18, 16, 30, 62];
const GAP_S = 5; // Points further apart than this are not joined.

/** The least of 2, 4, 6, 8 or 10, times a power of ten, that is at least `most`. */
function ceiling(most) {
  const step = 2 * 10 ** Math.floor(Math.log10(most));
  return step * Math.ceil(most / step);
}

/** The stretches of points that have a value. Each gap is left open. */
function runs(points) {
  const found = [[]];
  for (const point of points) {
    const isGap = found.at(-1).at(-1)?.age - point.age > GAP_S;
    if (point.value === null || isGap) found.push([]);
    if (point.value !== null) found.at(-1).push(point);
  }
  return found.filter((run) => run.length);
}

/** Each of `lines` has a `tone`, and `points` with an `age` in seconds and a `value` or null. */
export function chart({ label, width, span, least, format, lines }) {
  const values = lines.flatMap(({ points }) => points.map(({ value }) => value ?? 0));
  const top = ceiling(Math.max(least, ...values));
  const x = (age) => (width - RIGHT - (age / span) * (width - LEFT - RIGHT)).toFixed(1);
  const y = (value) => (HEIGHT - BOTTOM - (value / top) * (HEIGHT - TOP - BOTTOM)).toFixed(1);

  const level = (value) => [
    svg("line", { x1: x(span), x2: x(0), y1: y(value), y2: y(value) }),
    svg(
      "text",
      { x: LEFT - 8, y: y(value), dy: 4, "text-anchor": "end" },
      value ? format(value) : "0",
    ),
  ];
  const time = (age, anchor) =>
    svg(
      "text",
      { x: x(age), y: HEIGHT - 11, "text-anchor": anchor },
      age ? `${duration(age)} ago` : "now",
    );
  const trace = (tone, run) => {
    const d = `M${run.map(({ age, value }) => `${x(age)},${y(value)}`).join("L")}h0`;
    return [
      svg("path", { class: `area ${tone}`, d: `${d}V${y(0)}H${x(run[0].age)}Z` }),
      svg("path", { class: `line ${tone}`, d }),
    ];
  };
  return svg(
    "svg",
    { class: "chart", role: "img", "aria-label": label },
    [0, top / 2, top].flatMap(level),
    [time(span, "start"), time(span / 2, "middle"), time(0, "end")],
    lines.flatMap(({ tone, points }) => runs(points).flatMap((run) => trace(tone, run))),
  );
}
