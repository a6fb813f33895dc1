// Open transactions, what they hold, and who waits for them, with a button to abort each.

import { explain, json } from "./api.js";
import { endOfPrefix, field, same, toEscaped } from "./bytes.js";
import { ofOwner, ownerOf, spelled, tokenCell } from "./cells.js";
import { $, code, empty, h, pill, quiet, table, update } from "./dom.js";
import { endButton } from "./ending.js";
import { count, duration } from "./format.js";

const HOLDS_SHOWN = 5; // Until all are asked for.
const HOLDS_SENT_MAX = 200;
const NICKNAME = 6; // The last characters of an id, which are random. The rest all look alike.
const LOCKS = { passable: "read", shared: "shared", exclusive: "exclusive" };

const filter = $("#transaction-filter");
const unfolded = new Set(); // The ids of the transactions that show all that they hold.
let last; // The latest reply.

export async function refresh() {
  try {
    last = await json("v1/transactions");
    draw();
  } catch (error) {
    last = undefined;
    update($("#open-count"));
    for (const card of ["#waits", "#open"]) update($(`${card} .body`), explain(error));
  }
}

const boundsOf = (span) => ["key", "start", "end"].map((name) => field(span, name));
const wordsOf = (span) => boundsOf(span).flatMap((bytes) => (bytes ? [toEscaped(bytes)] : []));
const namesOf = (party) => [party?.id, party && ownerOf(party)];

function matches(...texts) {
  const wanted = filter.value.trim().toLowerCase();
  return !wanted || texts.flat().some((text) => text?.toLowerCase().includes(wanted));
}

function draw() {
  if (!last) return;
  const { open, transactions, waiting_writes = [] } = last;
  const byId = new Map(transactions.map((each) => [each.id, { ...each, awaited: new Set() }]));
  const holderOf = ({ transaction: id }) => byId.get(id) ?? { id };
  const waits = [...transactions, ...waiting_writes].flatMap((waiter) =>
    waiter.waits_for.map((on) => ({ waiter, on, holder: holderOf(on) })),
  );
  for (const { on, holder } of waits) holder.awaited?.add(wordsOf(on).join());
  const some = open > transactions.length ? `the oldest ${transactions.length} of ` : "";
  update($("#open-count"), `${some}${count(open)} open`);
  fill("#waits", WAITS, waits, "Nothing is waiting.", ({ waiter, on, holder }) =>
    matches(namesOf(waiter), namesOf(holder), wordsOf(on)),
  );
  fill("#open", OPEN, [...byId.values()], "No transaction is open.", (each) =>
    matches(namesOf(each), [...each.holds, ...each.waits_for].flatMap(wordsOf)),
  );
}

function fill(card, columns, rows, none, isWanted) {
  const wanted = rows.filter(isWanted);
  const nothing = empty(rows.length ? "Nothing matches the filter." : none);
  update($(`${card} .body`), wanted.length ? table(columns, wanted) : nothing);
}

function keysOf(span) {
  const [key, start, end] = boundsOf(span);
  if (key) return [spelled(key)];
  if (!end) return start.length ? [spelled(start), quiet("onwards")] : ["every key"];
  if (same(end, endOfPrefix(start) ?? [])) return [quiet("prefix"), spelled(start)];
  return [spelled(start), quiet("up to"), spelled(end)];
}

const keysLine = (span, ...rest) => h("span", { class: "keys" }, keysOf(span), ...rest);

/** Those that match the filter come first, and then those that something waits for. */
function holds({ id, holds, awaited }) {
  if (!holds.length) return quiet("nothing");
  const rank = (span) =>
    (matches(wordsOf(span)) ? 0 : 2) + (awaited.has(wordsOf(span).join()) ? 0 : 1);
  const isUnfolded = unfolded.has(id);
  const shown = holds
    .toSorted((a, b) => rank(a) - rank(b))
    .slice(0, isUnfolded ? undefined : HOLDS_SHOWN);
  const all = holds.length < HOLDS_SENT_MAX ? "all" : "the first";
  const label = isUnfolded ? "Show fewer" : `Show ${all} ${holds.length}`;
  return h(
    "span",
    { class: "spans" },
    shown.map((span) => keysLine(span, quiet(LOCKS[span.lock]))),
    holds.length > HOLDS_SHOWN && h("button", { class: "small", "data-unfold": id }, label),
  );
}

function state({ committing, waits_for }) {
  if (committing) return pill("accent", "committing");
  return waits_for.length ? pill("warn", "waiting") : pill("good", "active");
}

const nickname = (id) => h("b", { title: id }, code(id.slice(-NICKNAME)));
const party = (each) => [
  each.id ? nickname(each.id) : "a plain write",
  ownerOf(each) && tokenCell(each),
];

const abort = (transaction) =>
  transaction.id &&
  endButton({
    verb: "Abort",
    done: "Aborted",
    subject: `transaction ${transaction.id.slice(-NICKNAME)}${ofOwner(transaction)}`,
    effect: "None of its writes are applied, and whatever waits for it goes on.",
    path: `v1/transactions/${transaction.id}`,
    proof: "aborted",
  });

const WAITS = [
  ["Waiter", ({ waiter }) => party(waiter)],
  ["On", ({ on }) => keysLine(on), "subject"],
  ["Waits for", ({ holder }) => party(holder)],
  ["Waiter's age", ({ waiter }) => duration(waiter.age), "number"],
  ["Action", ({ holder }) => abort(holder), "action"],
];

const OPEN = [
  ["Transaction", ({ id }) => nickname(id)],
  ["Token", tokenCell],
  ["Mode", ({ mode }) => mode],
  ["State", state],
  ["Holds", holds, "subject"],
  ["Age", ({ age }) => duration(age), "number"],
  ["Action", abort, "action"],
];

addEventListener("signed-out", refresh); // It is refused, which empties the cards.
filter.addEventListener("input", draw);
$("#open").addEventListener("click", ({ target }) => {
  const id = target.dataset.unfold;
  if (id && !unfolded.delete(id)) unfolded.add(id);
  draw();
});
