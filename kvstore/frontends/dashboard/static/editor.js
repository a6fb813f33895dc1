// One key: show it, create it, change it, delete it. A write succeeds only against the revision
// that is on show, and what was typed is never dropped without asking.

import { Failure, NO_ANSWER, explain } from "./api.js";
import { fromEscaped, toEscaped } from "./bytes.js";
import { confirm } from "./dialogs.js";
import { $, button, code, h, notify, oneAtATime } from "./dom.js";
import { count, moment, sentence, size, timestamp } from "./format.js";
import * as history from "./history.js";
import { latestOnly } from "./pager.js";
import * as store from "./store.js";
import { excerpt, preview, spellingOf } from "./values.js";

const NOTHING = new Uint8Array();
const [box, notice, title] = [$("#value"), $("#editor-notice"), $("#editor-title")];
let entry; // On show. It has no `key` while it is new, and no `value` while it is absent.
let unedited = "";

export const openKey = () => entry?.key && toEscaped(entry.key);
const isEdited = () => box.value !== unedited;
const isPartial = () => $("#save").hidden;
const typeOf = () => entry.type ?? $("#type").value;
const spelling = () => spellingOf({ type: typeOf(), value: entry.value ?? NOTHING });

async function mayLeave() {
  return !isEdited() || confirm("Discard your edit?", "Discard", "It has not been saved.");
}

export async function open(key) {
  if (await mayLeave()) await load(key);
}

export async function create(name) {
  if (!(await mayLeave())) return;
  show({ revision: 0 });
  $("#key").value = name;
  $("#key").focus();
}

const load = latestOnly(
  store.get,
  (found) => {
    show(found);
    title.focus();
  },
  (error) => {
    [entry, unedited] = [undefined, box.value];
    $("#editor").hidden = $("#history").hidden = true;
    $("#no-key").hidden = false;
    $("#no-key").replaceChildren(...explain(error).childNodes);
  },
);

function show(found) {
  entry = found;
  $("#editor").reset();
  $("#editor").hidden = false;
  $("#no-key").hidden = true;
  $("#new-fields").hidden = Boolean(entry.value);
  $("#delete").hidden = !entry.value;
  $("#key").parentElement.hidden = Boolean(entry.key);
  $("#save").textContent = entry.value ? "Save" : "Create";
  title.textContent = openKey() ?? "New key";
  title.className = entry.key ? "code" : "";
  $("#facts").replaceChildren(...facts());
  fill(entry.value ? excerpt(entry) : NOTHING);
  notify(notice);
  history.show(entry, revert);
  dispatchEvent(new Event("key-shown"));
}

/** Part of a value can be read, but neither edited nor saved. */
function fill(bytes) {
  const partial = bytes.length < entry.value?.length;
  box.value = spelling().write(bytes);
  unedited = box.value;
  box.readOnly = $("#save").hidden = partial;
  $("#show-all").hidden = !partial;
  showHint();
}

function showHint() {
  const partial = "This is only its start. Showing several megabytes can keep this tab very busy.";
  $("#spelling").textContent = isPartial() ? partial : spelling().hint;
}

function facts() {
  const fact = (name, text) => h("div", {}, h("dt", {}, name), h("dd", {}, text));
  if (!entry.value) return entry.key ? [fact("State", "This key does not exist now.")] : [];
  return [
    fact("Type", entry.type),
    fact("Size", size(entry.value.length)),
    fact("Revision", count(entry.revision)),
    fact("Changed", timestamp(entry.timestamp)),
    entry.lease && fact("Lease", entry.lease),
    entry.expires && fact("Expires", moment(new Date(1000 * entry.expires))),
  ].filter(Boolean);
}

/** Run `change` on `target`, and say how it went. `words.again` is the verb for insisting. */
async function write(target, change, words) {
  const from = entry;
  box.readOnly = true; // What was typed now would be replaced by what was saved.
  try {
    const revision = await change(target);
    dispatchEvent(new Event("key-written"));
    const now = await store.get(target.key).catch(() => null); // A token may write and not read.
    if (entry !== from) {
      const text = [code(toEscaped(target.key)), " had changed since you opened it."];
      if (!revision) notify(notice, "warn", "Nothing was written.", text);
    } else if (revision) {
      succeed(now, `${words.done} at revision ${count(revision)}.`);
    } else {
      conflict(target, now, () => write(now, change, words), words.again);
    }
  } catch (error) {
    complain(error);
  } finally {
    box.readOnly = isPartial();
  }
}

function succeed(now, headline) {
  const focused = document.activeElement;
  if (now) show(now);
  else unedited = box.value;
  if (focused === document.body || !focused.checkVisibility()) title.focus();
  notify(notice, "good", headline);
}

function conflict(target, now, insist, verb) {
  const cause = target.revision ? "this key changed after you opened it" : "that key exists";
  const headline = `Nothing was written: ${cause}.`;
  if (!now) return notify(notice, "warn", headline);
  const state = now.value
    ? [`At revision ${count(now.revision)} it holds `, code(preview(now))]
    : ["It was deleted or has expired. If you write it anyway, it has no ttl or lease."];
  const choices = [
    button(isEdited() ? "Discard mine and load it" : "Load it", () => load(now.key)),
    (now.value || verb !== "Delete") && button(`${verb} anyway`, oneAtATime(insist)),
  ];
  notify(notice, "warn", headline, state, h("div", { class: "actions" }, choices));
  if (entry.key) history.show(now, revert);
}

function complain(error) {
  if (!(error instanceof Failure || error instanceof SyntaxError)) throw error;
  if ([NO_ANSWER, 500, 504].includes(error.status)) {
    const advice = "It is safe to try again: if it was, you will see a conflict.";
    return notify(notice, "warn", "It is not known whether that was written.", advice);
  }
  notify(notice, "bad", "Nothing was written.", sentence(error.message || "sign in first"));
}

function save() {
  if (isPartial()) return;
  const target = { key: entry.key ?? fromEscaped($("#key").value), revision: entry.revision };
  if (!target.key.length) return notify(notice, "bad", "Give the key a name.");
  const put = (at) =>
    store.put(at, { type: typeOf(), value: spelling().read(box.value) }, Number($("#ttl").value));
  return write(target, put, { done: "Saved", again: "Save mine" });
}

async function remove() {
  const text = [code(openKey()), " can be brought back from its history, while that is kept."];
  if (await confirm("Delete this key?", "Delete", ...text)) {
    await write(entry, store.remove, { done: "Deleted", again: "Delete" });
  }
}

async function revert(version) {
  const question = `Revert to revision ${count(version.revision)}?`;
  const text = [code(openKey()), " gets that value again, as a new revision."];
  if (isEdited()) text.push(" Your unsaved edit is discarded.");
  if (await confirm(question, "Revert", ...text)) {
    await write(entry, (at) => store.put(at, version), { done: "Reverted", again: "Revert" });
  }
}

$("#editor").addEventListener("submit", oneAtATime(save));
$("#delete").addEventListener("click", oneAtATime(remove));
$("#key").addEventListener("input", () => notify(notice)); // A conflict was about the old name.
$("#show-all").addEventListener("click", () => {
  fill(entry.value);
  box.focus();
});
$("#type").addEventListener("change", showHint);
box.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
    $("#editor").requestSubmit($("#save"));
});
addEventListener("beforeunload", (event) => isEdited() && event.preventDefault());
