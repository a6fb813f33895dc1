// The keys that the whole cluster reads and writes most, of those that the token may see.

import { explain, json } from "./api.js";
import { nameOf } from "./cells.js";
import { $, empty, table, update } from "./dom.js";
import { rate } from "./format.js";

const PERIOD_MS = 5000; // Each request counts toward the rate of its token.
const QUERY = { seconds: 10, limit: 5, timeout: 1 };

const COLUMNS = [
  ["Key", (row) => nameOf(row, "key")],
  ["Reads", ({ reads }) => rate(reads), "number"],
  ["Writes", ({ writes }) => rate(writes), "number"],
];

let askedAt = -Infinity;

export const refreshIfDue = async () => performance.now() - askedAt >= PERIOD_MS && refresh();

export async function refresh() {
  askedAt = performance.now();
  const body = $("#busiest .body");
  try {
    const { keys } = await json("v1/top", { query: QUERY });
    update(body, keys.length ? table(COLUMNS, keys) : empty("No key was read or written."));
  } catch (error) {
    update(body, explain(error));
  }
}

addEventListener("signed-out", refresh); // It is refused, which empties the card.
