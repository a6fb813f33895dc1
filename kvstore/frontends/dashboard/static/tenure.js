// The lists of locks and leases.

import { explain, json } from "./api.js";
import { field, toEscaped } from "./bytes.js";
import { $, code, empty, h, pill, quiet, table, update } from "./dom.js";
import { count, duration } from "./format.js";
import { Pager, latestOnly } from "./pager.js";

const PAGE = 25;

function listing(card, name, none, columns) {
  const body = $(`${card} .body`);
  const refresh = latestOnly(
    () => json(`v1/${name}`, { query: { limit: PAGE, cursor: pager.start } }),
    (page) => {
      update(body, page[name].length ? table(columns, page[name]) : empty(none));
      pager.offer(page.cursor);
    },
    (error) => update(body, explain(error)),
  );
  const pager = new Pager($(`${card} .foot`), refresh);
  return refresh;
}

const holders = ({ holder, holding }) => [
  holder || quiet("no label"),
  holding > 1 && quiet(` and ${count(holding - 1)} more`),
];

export const refreshLocks = listing("#held", "locks", "No lock is held.", [
  ["Name", (lock) => code(toEscaped(field(lock, "name")))],
  ["Mode", ({ shared }) => (shared ? pill("plain", "shared") : pill("accent", "exclusive"))],
  ["Held by", holders],
  ["Lease", ({ lease }) => lease, "number"],
  ["Fence", ({ fence }) => fence, "number"],
  ["Waiting", ({ waiting }) => (waiting ? pill("warn", count(waiting)) : quiet("none")), "number"],
]);

const gauge = ({ ttl, remaining }) =>
  h("progress", { max: ttl, value: remaining, "aria-label": "Share of its time that is left" });

export const refreshLeases = listing("#leases", "leases", "There is no lease.", [
  ["Lease", ({ id }) => id],
  ["Time left", gauge],
  ["Ends in", ({ remaining }) => duration(remaining), "number"],
  ["Time to live", ({ ttl }) => duration(ttl), "number"],
]);
