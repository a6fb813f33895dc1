// The charts of the whole cluster's request rate and latency.

import { KEPT_S, ageOf, lastSeconds, recent } from "./activity.js";
import { chart } from "./chart.js";
import { $, dot, h, quiet, update } from "./dom.js";
import { duration, nodes, rate } from "./format.js";

const SPANS_S = [60, 120, KEPT_S]; // The charts widen as points gather.
const MEAN_OF_S = 3; // A rate in figures is the mean of this many seconds.

const mean = (numbers) =>
  numbers.length ? numbers.reduce((a, b) => a + b) / numbers.length : undefined;
const latest = (numbers) => numbers.at(-1);

const CHARTS = [
  {
    card: "#rate",
    label: "Requests a second",
    format: rate,
    least: 10,
    summarize: mean,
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
    summarize: latest,
    series: [
      ["p99", "99th percentile", "warn"],
      ["median", "median", "accent"],
    ],
  },
];

const present = (valueOf) =>
  lastSeconds(MEAN_OF_S)
    .map(valueOf)
    .filter((value) => typeof value === "number");

/** The requests a second that one member answers, if that is known. */
export const loadOf = (member) =>
  mean(present((point) => point.nodes.find(({ id }) => id === member)?.requests));

export function draw() {
  const points = lastSeconds(KEPT_S);
  const span = SPANS_S.find((each) => !points.length || ageOf(points[0]) <= each);
  for (const { card, series, summarize, ...options } of CHARTS) {
    const body = $(`${card} .body`);
    if (!body.clientWidth) continue; // Another view is on show.
    const lines = series.map(([name, , tone]) => ({
      tone,
      points: points.map((point) => ({ age: ageOf(point), value: point[name] })),
    }));
    const legend = series.map(([name, text, tone]) => {
      const value = summarize(present((point) => point[name]));
      return dot(tone, `${text} `, h("b", {}, value === undefined ? "–" : options.format(value)));
    });
    const lacking = recent.missing.length > 0 && quiet(`without ${nodes(recent.missing)}`);
    update($(`${card} .legend`), recent.refusal ? [] : [lacking, ...legend]);
    update(
      body,
      recent.refusal?.cloneNode(true) ??
        chart({ ...options, width: body.clientWidth, span, lines }),
    );
  }
}
