// The box that holds a value's text. A browser lays out all of a box at each keystroke, so a long
// text is kept in parts, and the box holds one at a time.

import { $ } from "./dom.js";
import { count } from "./format.js";

const PART_CHARACTERS = 32_000;
const box = $("#value");
let parts = [""];
let shown = 0;

export const text = () => parts.with(shown, box.value).join("");
const startOfPart = () => parts.slice(0, shown).join("").length;

export function fill(whole) {
  parts = [];
  for (let start = 0; start < whole.length || !parts.length; start += parts.at(-1).length) {
    parts.push(firstPart(whole.slice(start)));
  }
  show(0);
}

/** It ends after a line if it can, and never within a character. */
function firstPart(rest) {
  if (rest.length <= PART_CHARACTERS) return rest;
  const most = rest.slice(0, PART_CHARACTERS).replace(/[\ud800-\udbff]$/, "");
  const endOfLine = most.lastIndexOf("\n") + 1;
  return endOfLine > PART_CHARACTERS / 2 ? most.slice(0, endOfLine) : most;
}

function show(index) {
  shown = index;
  box.value = parts[shown];
  $("#parts").hidden = parts.length === 1;
  $("#part").textContent = `Part ${count(shown + 1)} of ${count(parts.length)}`;
  $("#previous-part").setAttribute("aria-disabled", shown === 0);
  $("#next-part").setAttribute("aria-disabled", shown === parts.length - 1);
}

function turnTo(index) {
  parts[shown] = box.value;
  if (index !== shown && index in parts) show(index);
}

/** Put the caret at this index of the whole text, and select `length` characters. */
export function select(at, length = 0) {
  parts[shown] = box.value;
  let index = 0;
  while (index < parts.length - 1 && at >= parts[index].length) at -= parts[index++].length;
  turnTo(index);
  box.blur(); // A box scrolls to its caret when it gains the focus.
  box.setSelectionRange(at, at);
  box.focus();
  box.setSelectionRange(at, at + length);
}

function findNext() {
  const [whole, wanted] = [text(), $("#find-in-value").value];
  const next = whole.indexOf(wanted, startOfPart() + box.selectionEnd);
  const at = next < 0 ? whole.indexOf(wanted) : next;
  if (at >= 0) select(at, wanted.length);
  else $("#part").textContent = "It is in no part.";
}

box.addEventListener("input", () => {
  if (box.textLength <= 2 * PART_CHARACTERS) return;
  const caret = startOfPart() + box.selectionEnd; // Much was pasted.
  fill(text());
  select(caret);
});
$("#previous-part").addEventListener("click", () => turnTo(shown - 1));
$("#next-part").addEventListener("click", () => turnTo(shown + 1));
$("#find-next").addEventListener("click", findNext);
$("#find-in-value").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  findNext();
});
$("#clear-parts").addEventListener("click", () => {
  if (box.readOnly) return;
  fill("");
  box.dispatchEvent(new Event("input", { bubbles: true }));
  box.focus();
});
