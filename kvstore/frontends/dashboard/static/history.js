// The versions of the key that is open: who wrote each, what it changed, and a way back to it.

import { explain } from "./api.js";
import { diff } from "./diff.js";
import { $, button, code, empty, h, pill, quiet, whileBusy } from "./dom.js";
import { count, size, timestamp } from "./format.js";
import { Pager, latestOnly } from "./pager.js";
import * as store from "./store.js";
import { preview, spellingOf, startOf } from "./values.js";

const PAGE = 10;
const SHOWN_BYTES_MAX = 32_000; // More is compared only on request, and shown only in part.
const [card, body] = [$("#history"), $("#history .body")];
let shown; // The entry, and what reverts it.

export const whenAndWho = (event) =>
  timestamp(event.timestamp) + (event.by ? ` by ${event.by}` : "");

/** A page, and the version before its last, which that one is compared with. */
async function load(key, start) {
  const page = await store.history(key, start, PAGE);
  const [older] = page.cursor ? (await store.history(key, page.cursor, 1)).versions : [];
  return { ...page, older };
}

export const refresh = latestOnly(
  async () => shown.entry?.key && whileBusy(card, load(shown.entry.key, pager.start)),
  (page) => page && draw(page),
  (error) => body.replaceChildren(explain(error)),
);
const pager = new Pager($("#history .foot"), refresh, ["Newer", "Older"]);

export function show(entry, revert) {
  shown = { entry, revert };
  body.replaceChildren(empty("Loading…")); // Nothing of another key may stay.
  card.hidden = !entry?.key;
  pager.reset();
  refresh();
}

function draw({ versions, older, cursor, complete }) {
  const trimmed = !cursor && !complete && empty("Anything older has been trimmed.");
  const rows = versions.map((version, at) =>
    row(version, versions[at + 1] ?? older, !at && !pager.start),
  );
  const list = rows.length ? h("ol", {}, rows) : !trimmed && empty("It has none.");
  body.replaceChildren(h("div", {}, list, trimmed));
  pager.offer(cursor);
}

function row(version, before, isNewest) {
  const title = h("b", {}, `Revision ${count(version.revision)}`);
  const heading = h("div", {}, title, " ", quiet(whenAndWho(version)));
  const content = version.value && h("div", { class: "wide" }, contentOf(version, before));
  return h("li", { class: "version" }, heading, action(version, isNewest), content);
}

function action(version, isNewest) {
  if (!version.value) return pill("bad", version.expired ? "expired" : "deleted");
  if (isNewest) return pill("good", "current");
  const label = { "aria-label": `Revert to revision ${version.revision}` };
  return button("Revert", () => shown.revert(shown.entry, version), label);
}

function contentOf(version, before) {
  const whole = onRequest(`Value (${size(version.value.length)})`, () => excerpt(version));
  if (!before?.value) {
    const start = preview(version);
    const isAll = version.value.length < SHOWN_BYTES_MAX && start === textOf(version);
    return [code(start), !isAll && whole];
  }
  const compare = () => diff(before, version);
  const isLarge = Math.max(before.value.length, version.value.length) > SHOWN_BYTES_MAX;
  return [isLarge ? onRequest("What changed", compare) : compare(), whole];
}

const textOf = (version) => spellingOf(version).write(version.value);

function excerpt({ type, value }) {
  const start = startOf({ type, value }, SHOWN_BYTES_MAX);
  const text = textOf({ type, value: start }) + (start.length < value.length ? "…" : "");
  return h("div", { class: "excerpt", tabindex: 0 }, code(text));
}

function onRequest(summary, build) {
  const ontoggle = ({ target }) => target.children.length === 1 && target.append(build());
  return h("details", { ontoggle }, h("summary", { class: "quiet" }, summary));
}
