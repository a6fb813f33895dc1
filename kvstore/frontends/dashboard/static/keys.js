// The key browser: its filters, and the list that they choose, which grows on request.

import { Failure, explain } from "./api.js";
import { fromEscaped, startsWith } from "./bytes.js";
import { $, button, empty, h, quiet, whileBusy } from "./dom.js";
import * as editor from "./editor.js";
import { counted } from "./format.js";
import * as grants from "./grants.js";
import { folderRow, listingOf } from "./listings.js";
import * as place from "./place.js";

const PAGE = 50;
const TYPING_MS = 200;
const LISTS = { keys: "Keys", changes: "Changes", deleted: "Deleted" };
const FILTERS = ["prefix", "find", "delimiter"];
const [card, body, foot] = [$("#key-list"), $("#key-list .body"), $("#key-list .foot")];
// These two stay in place while a search goes on, so that a click on the button is not lost.
const [extent, stop] = [quiet(""), button("Stop", () => (run.siftedMax = run.sifted))];
let run; // The list that is being read. A newer one stops it.
let typing;

/** Show what the URL names, as it is now. */
export function refresh() {
  place.readUrl();
  reload();
  editor.follow();
}

function reload() {
  clearTimeout(typing);
  const where = { ...place.current(), key: "" };
  const id = JSON.stringify(where);
  const earlier = run?.id === id ? run : undefined; // The same list is read as far as before.
  const wanted = earlier?.wanted ?? PAGE;
  const listing = { siftedStep: Infinity, ...listingOf(where, wanted) };
  const siftedMax = earlier?.siftedMax ?? listing.siftedStep;
  if (!earlier) clear(empty("Loading…"));
  showFilters(where);
  const progress = { rows: [], sifted: 0, more: true, isRepeat: Boolean(earlier) };
  run = { id, where, wanted, siftedMax, ...progress, ...listing };
  read(run);
}

function clear(...content) {
  body.replaceChildren(...content);
  foot.replaceChildren();
  $("#total").textContent = "";
}

async function read(mine) {
  mine.reading = true;
  try {
    await whileBusy(card, gather(mine));
  } catch (error) {
    if (mine === run) clear(explain(error));
  }
}

async function gather(mine) {
  const [prefix, readable] = [fromEscaped(mine.where.prefix), await grants.readable()];
  if (mine !== run) return;
  if (!grants.covers(readable, prefix)) return offerPrefixes(readable, prefix);
  const isShort = () => mine.more && mine.rows.length < mine.wanted;
  mine.reading = isShort();
  while (mine.reading) {
    const { value: batch } = await mine.batches.next();
    if (mine !== run) return;
    mine.rows.push(...batch.rows);
    mine.more = batch.more;
    mine.total ??= batch.total;
    mine.sifted += batch.sifted ?? 0;
    mine.reading = isShort() && "sifted" in batch && mine.sifted < mine.siftedMax;
    if (!mine.reading || mine.isRepeat) continue;
    if (batch.rows.length || !stop.isConnected) draw();
    else showExtent();
  }
  draw();
}

function offerPrefixes(readable, prefix) {
  const below = readable.filter((each) => startsWith(each, prefix));
  if (!below.length) throw new Failure(403, "it may read no key that starts with that");
  clear(h("ul", {}, below.map((each) => folderRow(each))));
  foot.append(quiet("Choose one of the prefixes that your token may read."));
}

function draw() {
  const { rows, wanted, more, sifted, reading, total } = run;
  const controls = () => [...body.querySelectorAll("a, button")];
  const focusedRow = controls().indexOf(document.activeElement);
  const footHadFocus = foot.contains(document.activeElement);
  const built = rows.slice(0, wanted).map((row) => row());
  const none = more ? "Nothing has been found so far." : run.none;
  body.replaceChildren(built.length ? h("ul", {}, built) : empty(none));
  $("#total").textContent = total ?? "";
  markOpenKey();

  showExtent();
  const isSifted = sifted > rows.length;
  const label = isSifted && rows.length < wanted ? "Keep looking" : "Show more";
  const hasMore = more || rows.length > wanted;
  const next = reading ? stop : hasMore && button(label, extend);
  if (!(reading && stop.isConnected)) {
    foot.replaceChildren(...[(isSifted || reading) && extent, next].filter(Boolean));
  }
  if (footHadFocus) (next || controls().at(-1))?.focus();
  else controls()[focusedRow]?.focus({ preventScroll: true });
}

function showExtent() {
  const { more, sifted, unit = "" } = run;
  extent.textContent = `Looked at ${more ? "the first" : "all"} ${counted(sifted, unit)}.`;
}

function extend() {
  if (run.reading) return;
  run.wanted = Math.min(run.wanted, run.rows.length) + PAGE;
  run.siftedMax = run.sifted + run.siftedStep;
  run.isRepeat = false;
  read(run);
}

function showFilters(where) {
  for (const name of FILTERS) {
    if ($(`#${name}`).value !== where[name]) $(`#${name}`).value = where[name];
  }
  $("#delimiter").parentElement.hidden = where.list !== "keys" || Boolean(where.find);
  const hadFocus = $("#lists").contains(document.activeElement);
  const tab = ([list, name]) => place.link({ list }, { "aria-current": list === where.list }, name);
  $("#lists").replaceChildren(...Object.entries(LISTS).map(tab));
  if (hadFocus) $('#lists [aria-current="true"]').focus();
  $("#trail").replaceChildren(...trail(where));
}

/** A link to each folder on the way to the prefix. */
function trail({ prefix, delimiter }) {
  const names = delimiter ? prefix.split(delimiter).slice(0, -1) : [];
  let path = "";
  const step = (name) => place.link({ prefix: (path += name + delimiter) }, {}, name + delimiter);
  return [place.link({ prefix: "" }, {}, "All keys"), ...names.map(step)];
}

function markOpenKey() {
  for (const row of body.querySelectorAll(".key")) {
    row.setAttribute("aria-current", row.dataset.key === editor.openKey());
  }
}

for (const name of FILTERS) {
  $(`#${name}`).addEventListener("input", ({ target }) => {
    const isNewFilter = !place.current()[name]; // Back undoes a filter, and not each letter of it.
    (isNewFilter ? place.push : place.amend)({ [name]: target.value });
    clearTimeout(typing);
    typing = setTimeout(reload, TYPING_MS);
  });
}
$("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  refresh();
});
$("#new-key").addEventListener("click", () => editor.create(place.current().prefix));
addEventListener("place-changed", ({ detail }) => ("key" in detail ? editor.visit() : reload()));
addEventListener("key-shown", markOpenKey);
addEventListener("key-written", reload);
addEventListener("signed-out", () => {
  run = undefined;
  clear(explain(new Failure(401)));
});
