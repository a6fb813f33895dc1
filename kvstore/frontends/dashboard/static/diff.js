// How two values differ, line by line. Both the work and what is shown are bounded.

import { same, toEscapedText, toHex } from "./bytes.js";
import { h, quiet } from "./dom.js";
import { count, counted } from "./format.js";

const CONTEXT_LINES = 2;
const CONTEXT_CHARACTERS = 60;
const CHANGED_CHARACTERS_MAX = 2000; // Of one line.
const ROWS_MAX = 200;
const LOOK_AHEAD_LINES = 200; // A longer insertion shows as if the lines after it had changed too.

/** Each side is `{type, value}`. */
export function diff(before, after) {
  const retyped =
    before.type !== after.type && quiet(`The type changes from ${before.type} to ${after.type}. `);
  if (same(before.value, after.value)) return h("div", {}, retyped, quiet("The values are equal."));
  const inHex = before.type === "bytes" && after.type === "bytes";
  const lines = ({ value }) => (inHex ? toHex(value) : toEscapedText(value, "\n\t")).split("\n");
  const shown = rows(lines(before), lines(after));
  return h("div", {}, retyped, h("div", { class: "diff code", tabindex: 0 }, shown));
}

/** Yields each stretch of `a` that gives way to a stretch of `b`, as `[i, iEnd, j, jEnd]`. */
function* changes(a, b) {
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    if (a[i] === b[j]) {
      [i, j] = [i + 1, j + 1];
    } else {
      const [iEnd, jEnd] = nextMatch(a, b, i, j);
      yield [i, iEnd, j, jEnd];
      [i, j] = [iEnd, jEnd];
    }
  }
}

/** The nearest place where the two agree again, or else as far as it looked. */
function nextMatch(a, b, i, j) {
  for (let distance = 1; distance <= LOOK_AHEAD_LINES; distance++) {
    for (let skipped = 0; skipped <= distance; skipped++) {
      const [x, y] = [i + skipped, j + distance - skipped];
      if (x <= a.length && y <= b.length && a[x] === b[y]) return [x, y];
    }
  }
  const far = LOOK_AHEAD_LINES / 4;
  return [Math.min(i + far, a.length), Math.min(j + far, b.length)];
}

function rows(a, b) {
  const shown = [];
  const note = (text) => shown.push(h("div", { class: "quiet" }, text));
  const context = (from, to) =>
    shown.push(...a.slice(from, to).map((line) => h("div", {}, head(line, CONTEXT_CHARACTERS))));
  let done = 0; // The lines of `a` before this have been dealt with.
  for (const [i, iEnd, j, jEnd] of changes(a, b)) {
    if (shown.length >= ROWS_MAX) {
      note(`There are more differences, from line ${count(j + 1)} on.`);
      return shown;
    }
    const trailing = shown.length ? Math.min(done + CONTEXT_LINES, i) : done;
    const leading = Math.max(trailing, i - CONTEXT_LINES);
    context(done, trailing);
    if (leading > trailing) note(`${counted(leading - trailing, "line")} the same`);
    context(leading, i);
    const [removed, added] = [a.slice(i, iEnd), b.slice(j, jEnd)];
    shown.push(...removed.map((line, at) => h("del", {}, marked(line, added[at]))));
    shown.push(...added.map((line, at) => h("ins", {}, marked(line, removed[at]))));
    done = iEnd;
  }
  context(done, done + CONTEXT_LINES);
  return shown;
}

const head = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
const tail = (text, most) => (text.length > most ? `…${text.slice(-most)}` : text);
const isMidCharacter = (text, at) => /[\udc00-\udfff]/.test(text[at] ?? "");

/** A line, with the part that `other` lacks marked, and kept in view however long the line is. */
function marked(line, other) {
  if (other === undefined) return head(line, CHANGED_CHARACTERS_MAX);
  const shorter = Math.min(line.length, other.length);
  let [start, fromEnd] = [0, 0];
  while (start < shorter && line[start] === other[start]) start++;
  while (fromEnd < shorter - start && line.at(-1 - fromEnd) === other.at(-1 - fromEnd)) fromEnd++;
  let end = line.length - fromEnd;
  if (isMidCharacter(line, start)) start--;
  if (isMidCharacter(line, end)) end++;
  const part = head(line.slice(start, end), CHANGED_CHARACTERS_MAX);
  const visible = part.trim() ? part : part.replaceAll(" ", "·").replaceAll("\t", "→");
  return [
    tail(line.slice(0, start), CONTEXT_CHARACTERS),
    visible && h("mark", {}, visible),
    head(line.slice(end), CONTEXT_CHARACTERS),
  ];
}
