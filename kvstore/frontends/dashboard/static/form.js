// The editor's fields: fill them from an entry, and read back what they say.

import { fromEscaped } from "./bytes.js";
import { $, h } from "./dom.js";
import { count, duration, moment, size, timestamp } from "./format.js";
import { checkJson } from "./json_syntax.js";
import * as textbox from "./textbox.js";
import { spellingOf } from "./values.js";

const NOTHING = new Uint8Array();
const [box, name, type, ttl, keep] = ["#value", "#key", "#type", "#ttl", "#keep-ttl"].map($);
let spelling;
let isStored; // Whether the text began as a stored value.
let unedited;

/** All that can be typed or chosen. */
export const draft = () => ({
  name: name.value,
  type: type.value,
  ttl: ttl.value,
  keep: keep.checked,
  text: textbox.text(),
  spelling,
});

export const isTextEdited = () => textbox.text() !== unedited.text;
export const isEdited = () => Object.entries(draft()).some(([at, now]) => now !== unedited[at]);

export function restore(fields) {
  [name.value, type.value, ttl.value] = [fields.name, fields.type, fields.ttl];
  [keep.checked, spelling] = [fields.keep, fields.spelling];
  textbox.fill(fields.text);
  showHints();
}

export function fill(entry, newName = "") {
  const content = { type: entry.type ?? "text", value: entry.value ?? NOTHING };
  const [how, expires] = [spellingOf(content), Boolean(entry.expires || entry.lease)];
  const text = how.write(content.value);
  isStored = Boolean(entry.value);
  restore({ name: newName, type: content.type, ttl: "", keep: expires, text, spelling: how });
  unedited = draft();
  name.parentElement.hidden = Boolean(entry.key);
  keep.parentElement.hidden = !expires;
  $("#find-in-value").value = "";
  $("#facts").replaceChildren(...facts(entry));
}

function facts(entry) {
  const fact = (title, text) => h("div", {}, h("dt", {}, title), h("dd", {}, text));
  if (!entry.value) return entry.key ? [fact("State", "This key does not exist now.")] : [];
  return [
    fact("Size", size(entry.value.length)),
    fact("Revision", count(entry.revision)),
    entry.timestamp && fact("Changed", timestamp(entry.timestamp)),
    entry.lease && fact("Lease", entry.lease),
    entry.expires && fact("Expires", moment(new Date(1000 * entry.expires))),
  ].filter(Boolean);
}

function showHints() {
  $("#spelling").textContent = spelling.hint;
  ttl.placeholder = keep.checked ? "unchanged" : "no limit";
}

export function lock(locked) {
  for (const field of [box, name, ttl]) field.readOnly = locked;
  type.disabled = keep.disabled = locked;
}

export const key = () => fromEscaped(name.value);

/** The type and value. If the text is wrong, this selects the mistake, and throws. */
export function content() {
  const text = textbox.text();
  try {
    if (type.value === "json") checkJson(text);
    return { type: type.value, value: spelling.read(text) };
  } catch (error) {
    if (error.at === undefined) throw error;
    const lines = text.slice(0, error.at).split("\n");
    const column = [...lines.at(-1)].length + 1;
    textbox.select(error.at, 1);
    throw new SyntaxError(`line ${count(lines.length)}, column ${count(column)}: ${error.message}`);
  }
}

/** The type and value, or nothing while the text cannot be read as bytes. */
export function contentSoFar() {
  try {
    return { type: type.value, value: spelling.read(textbox.text()) };
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
}

/** How long the key is to live, as `store.put` takes it. */
export function life() {
  if (!ttl.validity.valid) throw new SyntaxError("seconds to live must be from 0.001 to ten years");
  if (ttl.value) return { ttl: Number(ttl.value) };
  return keep.checked ? { keep_ttl: true } : {};
}

export function lifeInWords() {
  if (ttl.value) return `It will expire after ${duration(Number(ttl.value))}.`;
  return keep.checked ? "It keeps its present expiry." : "It will not expire.";
}

/** A stored value keeps its bytes under another type. A new one keeps what was typed. */
function retype() {
  const kept = isStored && contentSoFar();
  spelling = spellingOf(kept || { type: type.value, value: NOTHING });
  if (kept) textbox.fill(spelling.write(kept.value));
  showHints();
}

type.addEventListener("change", retype);
ttl.addEventListener("input", () => {
  keep.checked = !ttl.value && unedited.keep;
  showHints();
});
keep.addEventListener("change", () => {
  if (keep.checked) ttl.value = "";
  showHints();
});
$("#editor").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  if (event.ctrlKey || event.metaKey) {
    event.preventDefault();
    $("#editor").requestSubmit($("#save"));
  } else if ([name, type, ttl, keep].includes(event.target)) {
    event.preventDefault(); // The browser would save a form that is not finished.
    box.focus();
  }
});
fill({});
