// The lists that the key browser can show. Each yields batches of `{rows, more}`, one for each
// request. A row is a function that builds it, since most of a large batch may never be shown.
// A list that sifts what it reads also says how much it `sifted`. With a `siftedStep`, it
// pauses after sifting that much, until the user asks for more.

import { fromEscaped, matcher, toEscaped } from "./bytes.js";
import { button, h, pill, quiet } from "./dom.js";
import * as editor from "./editor.js";
import { counted, size } from "./format.js";
import { whenAndWho } from "./history.js";
import { link } from "./place.js";
import * as store from "./store.js";
import { preview } from "./values.js";

const SIFTED_AT_ONCE = 10_000;
const CHANGES = { unit: "change", siftedStep: 200_000 }; // They are slow, as the page sifts them.
const NAME_CHARACTERS_MAX = 140;

export function listingOf({ list, prefix, find, delimiter }, limit) {
  const [under, matches] = [fromEscaped(prefix), matcher(fromEscaped(find))];
  if (list === "deleted") {
    const batches = deletions(under, matches);
    return { batches, ...CHANGES, none: "No deleted key is in the history here." };
  }
  if (list === "changes") {
    const batches = changes(under, matches, find ? SIFTED_AT_ONCE : limit);
    return { batches, ...CHANGES, none: "No change is in the history here." };
  }
  if (find) {
    const batches = search(under, fromEscaped(find), limit);
    return { batches, unit: "key", none: "No name contains that." };
  }
  const none = prefix ? "No key starts with that." : "There are no keys yet.";
  return { batches: level(under, delimiter || undefined, limit), none };
}

async function* level(prefix, delimiter, limit) {
  for await (const { folders, entries, total, more } of store.level(prefix, delimiter, limit)) {
    const describe = (entry) => () =>
      keyRow(entry.key, quiet(`${entry.type} · ${size(entry.value.length)}`), preview(entry));
    const rows = [
      ...folders.map((folder) => () => folderRow(folder.prefix, amount(folder))),
      ...entries.map(describe),
    ];
    yield { rows, more, total: total && amount(total) };
  }
}

async function* search(prefix, part, limit) {
  for await (const { keys, examined, more } of store.names(prefix, part, limit)) {
    yield { rows: keys.map((key) => () => keyRow(key)), more, sifted: examined };
  }
}

async function* changes(prefix, matches, limit) {
  for await (const { events, more } of store.changes(prefix, limit)) {
    const rows = events
      .filter(({ key }) => matches(key))
      .map((event) => () => keyRow(event.key, kindOf(event), whenAndWho(event)));
    yield { rows, more, sifted: events.length };
  }
}

/** The keys whose last change is a delete. */
async function* deletions(prefix, matches) {
  const seen = new Set();
  const isLast = ({ key }) => seen.size < seen.add(key.join()).size;
  for await (const { events, more } of store.changes(prefix, SIFTED_AT_ONCE)) {
    const rows = events
      .filter((event) => matches(event.key) && isLast(event) && event.event === "delete")
      .map((event) => () => deletedRow(event));
    yield { rows, more, sifted: events.length };
  }
}

const amount = ({ count, bytes }) => `${counted(count, "key")} · ${size(bytes)}`;

function kindOf({ event, expired, version }) {
  if (event === "delete") return pill("bad", expired ? "expired" : "deleted");
  return version === 1 ? pill("good", "created") : pill("plain", "changed");
}

/** A long name loses its middle, since names most often differ at their ends. */
function shortened(name) {
  const characters = [...name];
  if (characters.length > NAME_CHARACTERS_MAX) {
    characters.splice(NAME_CHARACTERS_MAX / 2, characters.length - NAME_CHARACTERS_MAX, "…");
  }
  return h("code", { title: name }, characters.join(""));
}

function keyRow(key, aside, below) {
  const name = toEscaped(key);
  const content = [shortened(name), aside, below && h("span", { class: "preview quiet" }, below)];
  return h("li", {}, link({ key: name }, { class: "key", "data-key": name }, content));
}

export function folderRow(prefix, aside = "") {
  const name = toEscaped(prefix);
  return h("li", {}, link({ prefix: name }, { class: "folder" }, shortened(name), quiet(aside)));
}

function deletedRow(event) {
  const row = keyRow(event.key, kindOf(event), whenAndWho(event));
  const label = { "aria-label": `Undo the delete of ${toEscaped(event.key)}` };
  row.append(button("Undo", () => editor.undoDelete(event.key), label));
  return row;
}
