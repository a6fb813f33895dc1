// How a value is written in a text box, so that whatever is not edited comes back as it was.

import { fromEscaped, fromHex, textOf, toEscaped, toHex, utf8 } from "./bytes.js";

const PLAIN = { hint: "", write: textOf, read: utf8 };
const HEX = { hint: "In hexadecimal, two digits to a byte.", write: toHex, read: fromHex };

// A text box turns every line ending into LF.
const CRLF = {
  hint: "Its lines end in CRLF, and are saved so.",
  write: textOf,
  read: (text) => utf8(text.replaceAll("\n", "\r\n")),
};
const ESCAPED = {
  hint: "It has control characters. Each is written as \\xNN, and saved as that byte.",
  write: (bytes) => toEscaped(bytes, "\n\t"),
  read: fromEscaped,
};

export function spellingOf({ type, value }) {
  if (type === "bytes") return HEX;
  const text = textOf(value);
  if (!/[\0-\x08\x0b-\x1f]/.test(text)) return PLAIN;
  return /[\0-\x08\x0a-\x1f]/.test(text.replaceAll("\r\n", "")) ? ESCAPED : CRLF;
}

const LINES_AT_ONCE = 5000; // A browser can take minutes to lay out all that a value may have.

/** As much of a value as can be shown without a wait. */
export function excerpt({ type, value }) {
  if (type === "bytes") return value.subarray(0, 16 * LINES_AT_ONCE);
  let end = 0;
  for (let line = 0; line < LINES_AT_ONCE; line++) {
    end = value.indexOf(0x0a, end) + 1 || value.length;
  }
  return value.subarray(0, end);
}

const PREVIEW_BYTES = 120;

/** The start of a value, on one line. */
export function preview({ type, value }) {
  if (!value.length) return "(empty)";
  let end = type === "bytes" ? PREVIEW_BYTES / 5 : PREVIEW_BYTES;
  while (type !== "bytes" && (value[end] & 0xc0) === 0x80) end--; // Not within a character.
  const start = value.subarray(0, end);
  const text = type === "bytes" ? toHex(start) : toEscaped(start, "\r\n\t");
  return text.replace(/\s+/g, " ") + (value.length > end ? "…" : "");
}
