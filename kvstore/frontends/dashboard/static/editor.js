// One key: show it, create it, change it, delete it. A write succeeds only against the revision
// that is on show. What was typed is never dropped without asking, so the question is put at the
// moment of dropping it, after any wait. A key stays on show until its write has an outcome.

import { Failure, explain } from "./api.js";
import { fromEscaped, toEscaped } from "./bytes.js";
import { confirm } from "./dialogs.js";
import { diff } from "./diff.js";
import { $, button, code, h, oneAtATime, whileBusy } from "./dom.js";
import * as notice from "./editor_notice.js";
import * as form from "./form.js";
import { count } from "./format.js";
import * as grants from "./grants.js";
import * as history from "./history.js";
import * as place from "./place.js";
import * as store from "./store.js";

const [title, detail] = [$("#editor-title"), $(".detail")];
const INVITATION = $("#no-key").textContent;
let entry; // On show. It has no `key` while it is new, and no `value` while it is absent.
let writing; // While a write is under way, a promise of whether it succeeds.
let departures = 0; // Each attempt to leave the key overtakes the earlier ones.
let shelved; // An edit whose token has ended, with its entry.

export const openKey = () => (entry?.key ? toEscaped(entry.key) : "");

function show(found, newName) {
  entry = found;
  form.fill(entry ?? {}, newName);
  $("#editor").hidden = !entry;
  $("#no-key").hidden = Boolean(entry);
  $("#no-key").textContent = INVITATION;
  $("#delete").hidden = !entry?.value;
  $("#save").textContent = entry?.value ? "Save" : "Create";
  title.textContent = openKey() || "New key";
  title.className = entry?.key ? "code" : "";
  notice.clear();
  history.show(entry, revert);
  dispatchEvent(new Event("key-shown"));
}

function showFailure(error) {
  show(undefined);
  $("#no-key").replaceChildren(...explain(error).childNodes);
}

/** Call `arrive` with what `load` gives, if the user may leave. Resolves to whether they did. */
async function leave(load, arrive) {
  const departure = ++departures;
  const mayGoOn = async () => (await (writing ?? true)) && departure === departures;
  const mayDiscard = () =>
    !form.isEdited() || confirm("Discard your edit?", "Discard", "It has not been saved.");
  try {
    if (await mayGoOn()) {
      const loaded = await whileBusy(detail, load());
      if ((await mayGoOn()) && (await mayDiscard()) && departure === departures) {
        arrive(loaded);
        return true;
      }
    }
  } catch (error) {
    if (departure !== departures) return false;
    if (!form.isEdited() && !writing) return showFailure(error);
    notice.say("bad", "That key could not be loaded.", notice.reasonOf(error));
  }
  if (departure === departures) place.amend({ key: openKey() });
  return false;
}

function open(key) {
  const arrive = (found) => {
    show(found);
    place.amend({ key: openKey() });
    title.focus();
  };
  return leave(() => store.get(key), arrive);
}

export function create(name) {
  const arrive = () => {
    place.push({ key: "" });
    show({ revision: 0 }, name);
    $("#key").focus();
  };
  return leave(() => undefined, arrive);
}

/** Show the key that the URL names, as it is now. */
export async function follow() {
  if (shelved) await unshelve();
  if (shelved) return;
  const { key } = place.current();
  if (key !== openKey()) return key ? open(fromEscaped(key)) : leave(() => undefined, show);
  departures++;
  if (entry?.key) await recheck();
}

/** Like `follow`, for a click on a key. */
export function visit() {
  if (place.current().key === openKey()) title.focus();
  return follow();
}

async function recheck() {
  const from = entry;
  const now = await whileBusy(detail, store.get(from.key)).catch((error) => error);
  if (entry !== from || writing) return;
  if (now instanceof Error) {
    notice.doubt(now);
  } else if (now.revision === from.revision) {
    notice.endDoubt();
    history.refresh();
  } else if (form.isEdited()) {
    offerNewer("This key has changed since you opened it.", now, form.contentSoFar());
  } else {
    show(now);
    notice.mention("accent", "This key had changed.", "You now see it as it is.");
  }
}

/**
 * Make a change to `target`, and say how it went. A change has its words, and the `content` that it
 * puts, unless it is a delete. It has `again` if insisting after a conflict is more than a repeat.
 */
async function write(target, change) {
  if (writing) return;
  form.lock(true); // What was typed now would be replaced by what was saved.
  notice.say("accent", change.doing);
  writing = whileBusy(detail, attempt(target, change));
  await writing;
  writing = undefined;
  form.lock(false);
}

async function attempt(target, change) {
  const [from, { content }] = [entry, change];
  try {
    const request = content ? store.put(target, content, form.life()) : store.remove(target);
    const revision = await request;
    dispatchEvent(new Event("key-written"));
    const now = await store.get(target.key).catch(() => null); // A token may write and not read.
    if (entry !== from) return false; // The token has ended.
    const written = { ...content, key: target.key, revision: content ? revision : 0 };
    if (revision) succeed(now, written, `${change.done} at revision ${count(revision)}.`);
    else conflict(target, now, change);
    return Boolean(revision);
  } catch (error) {
    if (entry === from) notice.complain(error);
    return false;
  }
}

function succeed(now, written, headline) {
  const focused = document.activeElement;
  const overtaken = now && now.revision !== written.revision;
  if (place.current().key === openKey()) place.amend({ key: toEscaped(written.key) });
  show(now ?? written);
  if (focused === document.body || !focused.checkVisibility()) title.focus();
  const since = overtaken && "It has changed again since, and you see it as it is now.";
  notice.say("good", headline, since);
}

function conflict(target, now, change) {
  const cause = target.revision ? "this key changed after you opened it" : "that key exists";
  const headline = `Nothing was written: ${cause}.`;
  if (!now) return notice.say("warn", headline);
  const insist = oneAtATime(() => (change.again ?? write)(now, change));
  const anyway = (now.value || change.content) && button(`${change.verb} anyway`, insist);
  offerNewer(headline, now, change.content, anyway);
}

function offerNewer(headline, now, mine, otherChoice) {
  const load = button("Load it", () => open(now.key));
  const choices = h("div", { class: "actions" }, load, otherChoice);
  notice.say("warn", headline, notice.comparison(entry, now, mine), choices);
  if (entry.key) history.show(now, revert);
}

/** Write what the fields hold now, over `target` if that is given. */
async function save(target = { key: entry.key ?? form.key(), revision: entry.revision }) {
  if (writing) return;
  if (!target.key.length) return notice.say("bad", "Give the key a name.");
  try {
    form.life();
    if (entry.value && target.revision === entry.revision && !form.isEdited()) {
      return notice.say("plain", "There is nothing to save.", "You have changed nothing.");
    }
    const words = { doing: "Saving…", done: "Saved", verb: "Save mine" };
    await write(target, { ...words, content: form.content(), again: save });
  } catch (error) {
    notice.complain(error);
  }
}

const editWarning = () => (form.isTextEdited() ? " Your unsaved edit is discarded." : "");

async function remove() {
  const target = entry;
  const text = [code(openKey()), " can be brought back from its history, while that is kept."];
  if (await confirm("Delete this key?", "Delete", ...text, editWarning())) {
    await write(target, { doing: "Deleting…", done: "Deleted", verb: "Delete" });
  }
}

async function revert(now, { revision, type, value }) {
  if (writing) return;
  const content = { type, value };
  const text = [
    code(openKey()),
    ` gets that value again, as a new revision. ${form.lifeInWords()}${editWarning()}`,
    diff(now.value ? now : { type, value: new Uint8Array() }, content),
  ];
  if (await confirm(`Revert to revision ${count(revision)}?`, "Revert", ...text)) {
    await write(now, { doing: "Reverting…", done: "Reverted", verb: "Revert", content });
  }
}

export async function undoDelete(key) {
  place.push({ key: toEscaped(key) });
  if (!(await open(key))) return;
  const from = entry;
  if (from.value) return notice.say("warn", "This key exists again.", "See its history below.");
  try {
    const { versions } = await whileBusy(detail, store.history(key, undefined, 2));
    if (entry !== from) return;
    if (versions[1]?.value) await revert(from, versions[1]);
    else notice.say("bad", "This delete cannot be undone.", "The history no longer has the value.");
  } catch (error) {
    notice.say("bad", "Nothing was written.", notice.reasonOf(error));
  }
}

function shelve() {
  if (form.isEdited()) shelved = { entry, draft: form.draft(), key: entry.key ?? form.key() };
  departures++;
  showFailure(new Failure(401));
}

/** The edit comes back only for a token that may read its key. */
async function unshelve() {
  const readable = await grants.readable().catch(showFailure);
  if (!readable || !shelved) return;
  show(undefined);
  if (grants.covers(readable, shelved.key)) {
    show(shelved.entry);
    form.restore(shelved.draft);
  }
  shelved = undefined;
}

$("#editor").addEventListener("submit", oneAtATime(save));
$("#delete").addEventListener("click", oneAtATime(remove));
$("#editor").addEventListener("input", ({ target }) => {
  // "Saved" is no longer so, and a conflict over a new key was about its old name.
  const isOutdated = target.id === "key" || !notice.isProblem();
  if (isOutdated && !writing) notice.clear();
});
addEventListener("signed-out", shelve);
addEventListener("beforeunload", (event) => {
  if (form.isEdited() || writing || shelved) event.preventDefault();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && entry?.key) recheck();
});
