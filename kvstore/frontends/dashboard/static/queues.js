// The queues that have jobs, and how many are in each state.

import { nameOf } from "./cells.js";
import { pill, table } from "./dom.js";
import { count } from "./format.js";
import { listing } from "./listing.js";

const COLUMNS = [
  ["Queue", (queue) => nameOf(queue, "name"), "subject"],
  ["Ready", ({ ready }) => count(ready), "number"],
  ["Delayed", ({ delayed }) => count(delayed), "number"],
  ["Taken", ({ taken }) => count(taken), "number"],
  ["Dead", ({ dead }) => (dead ? pill("bad", count(dead)) : 0), "number"],
];

export const refresh = listing({
  card: "#depths",
  filter: "#queue-filter",
  name: "queues",
  none: "No queue has a job.",
  render: (queues) => table(COLUMNS, queues),
});
