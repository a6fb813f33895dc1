// The charts of this node's request rate and latency, from readings of `/metrics`.

import { NO_ANSWER, explain, request } from "./api.js";
import { chart } from "./chart.js";
import { $, dot, h, update } from "./dom.js";
import { duration, rate } from "./format.js";
import { between, totalsOf } from "./metrics.js";

const SPANS_S = [60, 120, 300]; // The charts widen as readings gather.
const GAP_S = 5; // Readings further apart than this are not joined.
const CHARTS = [
  {
    card: "#rate",
    label: "Requests a second",
    format: rate,
    least: 10,
    series: [
      ["requests", "all", "accent"],
      ["failed", "failed", "bad"],
    ],
  },
  {
    card: "#latency",
    label: "Latency",
    format: duration,
    least: 0.001,
    series: [
      ["p99", "99th percentile", "warn"],
      ["median", "median", "accent"],
    ],
  },
];

const now = () => performance.now() / 1000;
let points = [];
let last; // The latest reading.
let failure;

export async function refresh() {
  let point = {};
  try {
    const reading = { totals: totalsOf(await request("metrics")), at: now() };
    const seconds = last && reading.at - last.at;
    if (seconds < 0.5) return; // Too short to tell a rate.
    if (seconds < GAP_S) point = between(last.totals, reading.totals, seconds);
    [last, failure] = [reading, undefined];
  } catch (error) {
    [last, failure] = [undefined, error.status === NO_ANSWER ? undefined : explain(error)];
  }
  points = [...points.filter(({ at }) => now() - at < SPANS_S.at(-1)), { ...point, at: now() }];
  draw();
}

export function draw() {
  const end = points.at(-1)?.at;
  const span =
    SPANS_S.find((each) => !points.length || end - points[0].at <= each) ?? SPANS_S.at(-1);
  for (const { card, series, ...options } of CHARTS) {
    const body = $(`${card} .body`);
    if (!body.clientWidth) continue; // Another view is on show.
    const lines = series.map(([name, , tone]) => ({
      tone,
      points: points.map((point) => ({ age: end - point.at, value: point[name] })),
    }));
    const legend = series.map(([name, text, tone]) => {
      const value = points.at(-1)?.[name];
      return dot(tone, `${text} `, h("b", {}, value === undefined ? "–" : options.format(value)));
    });
    update($(`${card} .legend`), failure ? [] : legend);
    update(
      body,
      failure?.cloneNode(true) ?? chart({ ...options, width: body.clientWidth, span, lines }),
    );
  }
}
