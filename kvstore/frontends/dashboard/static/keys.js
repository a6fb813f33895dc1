// The list of keys, by prefix and a page at a time.

import { explain } from "./api.js";
import { fromEscaped, same, toEscaped } from "./bytes.js";
import { $, button, code, empty, h, quiet } from "./dom.js";
import * as editor from "./editor.js";
import { size } from "./format.js";
import { Pager, latestOnly } from "./pager.js";
import * as store from "./store.js";
import { preview } from "./values.js";

const PAGE = 15;
const TYPING_MS = 200;
const body = $("#key-list .body");
const prefix = () => fromEscaped($("#prefix").value);
let typing;

export const refresh = latestOnly(
  () => store.list(prefix(), pager.start, PAGE),
  ({ entries, next }) => {
    const focused = body.contains(document.activeElement) && document.activeElement.dataset.key;
    const list = entries.length ? h("ul", {}, entries.map(row)) : none();
    body.replaceChildren(list, ...formerKey(entries));
    rows()
      .find(({ dataset }) => dataset.key === focused)
      ?.focus();
    markOpenKey();
    pager.offer(next);
  },
  (error) => body.replaceChildren(explain(error)),
);
const pager = new Pager($("#key-list .foot"), refresh);

const rows = () => [...body.querySelectorAll(".key")];

function row(entry) {
  const name = toEscaped(entry.key);
  const content = [
    code(name),
    quiet(`${entry.type} · ${size(entry.value.length)}`),
    h("span", { class: "preview quiet" }, preview(entry)),
  ];
  return h(
    "li",
    {},
    button(content, () => editor.open(entry.key), { class: "key", "data-key": name }),
  );
}

function none() {
  if (pager.start) return empty("There are no more keys.");
  return empty(prefix().length ? "No key starts with that." : "There are no keys yet.");
}

/** The way to a key that was deleted: type all of its name. */
function formerKey(entries) {
  const key = prefix();
  if (!key.length || pager.start || (entries.length && same(entries[0].key, key))) return [];
  const look = button("See its history", () => editor.open(key));
  return [h("div", { class: "foot" }, quiet("Was this a key that was deleted?"), look)];
}

function markOpenKey() {
  for (const each of rows())
    each.setAttribute("aria-current", each.dataset.key === editor.openKey());
}

$("#prefix").addEventListener("input", () => {
  pager.reset();
  clearTimeout(typing);
  typing = setTimeout(refresh, TYPING_MS);
});
$("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  clearTimeout(typing);
  refresh();
});
$("#new-key").addEventListener("click", () => editor.create($("#prefix").value));
addEventListener("key-shown", markOpenKey);
addEventListener("key-written", () => refresh());
