// How a value is written in a text box, so that whatever is not edited comes back as it was.

import { fromEscaped, fromHex, isUtf8, textOf, toEscapedText, toHex, utf8 } from "./bytes.js";

const PLAIN = { hint: "", write: textOf, read: utf8 };
const HEX = { hint: "In hexadecimal, two digits to a byte.", write: toHex, read: fromHex };

// A text box turns every line ending into LF.
const CRLF = {
  hint: "Its lines end in CRLF, and are saved so.",
  write: textOf,
  read: (text) => utf8(text.replaceAll("\n", "\r\n")),
};
const ESCAPED = {
  hint: "It has control characters. Each is written as \\x{NN}, and saved as that byte.",
  write: (bytes) => toEscapedText(bytes, "\n\t"),
  read: fromEscaped,
};

export function spellingOf({ type, value }) {
  if (type === "bytes") return HEX;
  if (!isUtf8(value)) return ESCAPED;
  const text = textOf(value);
  if (!/[\0-\x08\x0b-\x1f]/.test(text)) return PLAIN;
  return /[\0-\x08\x0a-\x1f]/.test(text.replaceAll("\r\n", "")) ? ESCAPED : CRLF;
}

/** At most `end` bytes of a value. Text is not cut within a character. */
export function startOf({ type, value }, end) {
  while (type !== "bytes" && (value[end] & 0xc0) === 0x80) end--;
  return value.subarray(0, end);
}

const PREVIEW_BYTES = 120;

/** The start of a value, on one line. */
export function preview({ type, value }) {
  if (!value.length) return "(empty)";
  const start = startOf({ type, value }, type === "bytes" ? PREVIEW_BYTES / 5 : PREVIEW_BYTES);
  const text = type === "bytes" ? toHex(start) : toEscapedText(start, "\r\n\t");
  return text.replace(/\s+/g, " ") + (start.length < value.length ? "…" : "");
}
