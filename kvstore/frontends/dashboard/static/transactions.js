// Open transactions, what they hold, and who waits for whom.

import { explain, json } from "./api.js";
import { endOfPrefix, field, same, toEscaped } from "./bytes.js";
import { $, code, empty, h, pill, quiet, table, update } from "./dom.js";
import { count, duration } from "./format.js";

const HOLDS_SHOWN = 5;
const NICKNAME = 6; // The last characters of an id, which are random. The rest all look alike.

const nickname = (id) => h("b", {}, code(id.slice(-NICKNAME)));

export async function refresh() {
  try {
    show(await json("v1/transactions"));
  } catch (error) {
    update($("#open-count"));
    for (const card of ["#waits", "#open"]) update($(`${card} .body`), explain(error));
  }
}

function show({ open, transactions }) {
  const waits = transactions.flatMap(({ id, waits_for }) => waits_for.map((on) => ({ id, on })));
  const some = open > transactions.length ? `the oldest ${transactions.length} of ` : "";
  update($("#open-count"), `${some}${count(open)} open`);
  update(
    $("#waits .body"),
    waits.length ? table(WAITS, waits) : empty("No transaction is waiting."),
  );
  update($("#open .body"), open ? table(OPEN, transactions) : empty("No transaction is open."));
}

function keysOf(span) {
  const [key, start, end] = ["key", "start", "end"].map((name) => field(span, name));
  const name = (bytes) => code(toEscaped(bytes));
  if (key) return [name(key)];
  if (!end) return start.length ? [name(start), quiet(" onwards")] : ["every key"];
  if (same(end, endOfPrefix(start) ?? [])) return [quiet("prefix "), name(start)];
  return [name(start), quiet(" up to "), name(end)];
}

function holds({ holds }) {
  if (!holds.length) return quiet("nothing");
  const line = (span) => h("span", {}, keysOf(span), " ", quiet(span.lock));
  const more = holds.length > HOLDS_SHOWN && quiet("and more");
  return h("span", { class: "spans" }, holds.slice(0, HOLDS_SHOWN).map(line), more);
}

function state({ committing, waits_for }) {
  if (committing) return pill("accent", "committing");
  return waits_for.length ? pill("warn", "waiting") : pill("good", "active");
}

const WAITS = [
  ["Transaction", ({ id }) => nickname(id)],
  ["Waits for", ({ on }) => (on.transaction ? nickname(on.transaction) : "a plain write")],
  ["On", ({ on }) => keysOf(on)],
];

const OPEN = [
  [
    "Transaction",
    ({ id }) => [h("code", { class: "quiet" }, id.slice(0, -NICKNAME)), nickname(id)],
  ],
  ["Mode", ({ mode }) => mode],
  ["State", state],
  ["Holds", holds],
  ["Age", ({ age }) => duration(age), "number"],
];
