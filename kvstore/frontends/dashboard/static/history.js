// The versions of the key that is open, each with a way back to it.

import { explain } from "./api.js";
import { $, button, code, empty, h, pill, quiet } from "./dom.js";
import { count, timestamp } from "./format.js";
import { Pager, latestOnly } from "./pager.js";
import * as store from "./store.js";
import { excerpt, preview, spellingOf } from "./values.js";

const PAGE = 10;
const body = $("#history .body");
let shown; // The entry, and what reverts it.

const refresh = latestOnly(
  () => store.history(shown.entry.key, pager.start, PAGE),
  ({ versions, cursor, complete }) => {
    const trimmed = !cursor && !complete && empty("Anything older has been trimmed.");
    const list = versions.length
      ? h("ol", {}, versions.map(row))
      : !trimmed && empty("It has none.");
    body.replaceChildren(h("div", {}, list, trimmed));
    pager.offer(cursor);
  },
  (error) => body.replaceChildren(explain(error)),
);
const pager = new Pager($("#history .foot"), refresh, ["Newer", "Older"]);

export function show(entry, revert) {
  shown = { entry, revert };
  body.replaceChildren(); // No button of another key may stay.
  $("#history").hidden = !entry.key;
  pager.reset();
  if (entry.key) refresh();
}

function row(version) {
  const title = h("b", {}, `Revision ${count(version.revision)}`);
  const when = h("time", {}, timestamp(version.timestamp));
  const content = version.value ? valueOf(version) : quiet("no value");
  return h("li", { class: "version" }, h("div", {}, title, " ", when), action(version), content);
}

function action(version) {
  if (!version.value) return pill("bad", version.expired ? "expired" : "deleted");
  if (version.revision === shown.entry.revision) return pill("good", "current");
  const label = { "aria-label": `Revert to revision ${version.revision}` };
  return button("Revert", () => shown.revert(version), label);
}

function valueOf(version) {
  const start = preview(version);
  if (!start.endsWith("…")) return code(start);
  const whole = code("");
  const ontoggle = () => {
    const part = excerpt(version);
    const more = part.length < version.value.length ? "…" : "";
    whole.textContent ||= spellingOf(version).write(part) + more;
  };
  return h("details", { ontoggle }, h("summary", {}, code(start)), whole);
}
