// Keys and values are bytes. These turn any bytes into text and back, and lose nothing.

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export const utf8 = (text) => encoder.encode(text);
export const textOf = (bytes) => decoder.decode(bytes);

const hex = (byte) => byte.toString(16).padStart(2, "0");
const eachByte = (bytes, spell, between = "") => Array.from(bytes, spell).join(between);
const latin1 = (bytes) => eachByte(bytes, (byte) => String.fromCharCode(byte));
const fromLatin1 = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0));

export const toBase64 = (bytes) => btoa(latin1(bytes));
export const toUrl = (bytes) => eachByte(bytes, (byte) => `%${hex(byte)}`);
export const same = (a, b) => a.length === b.length && a.every((byte, at) => byte === b[at]);

/** A field that the API sends under `name`, or under `name_base64` if it is not UTF-8. */
export function field(object, name) {
  const base64 = object[`${name}_base64`];
  if (base64 !== undefined) return fromLatin1(atob(base64));
  return object[name] === undefined ? undefined : utf8(object[name]);
}

export const toHex = (bytes) => eachByte(bytes, hex, " ").replace(/(.{47}) /g, "$1\n");

export function fromHex(text) {
  const digits = text.replace(/\s/g, "");
  const wrong = digits.match(/[^0-9a-f]/iu);
  if (wrong) throw new SyntaxError(`“${wrong[0]}” is not a hexadecimal digit`);
  if (digits.length % 2) throw new SyntaxError("each byte needs two hexadecimal digits");
  return Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16));
}

// One character beyond ASCII, as RFC 3629 allows it; or else one stray byte.
const BEYOND_ASCII = new RegExp(
  String.raw`([\xc2-\xdf]|\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f]|` +
    String.raw`(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]|` +
    String.raw`[\x80-\xff]`,
  "g",
);
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const asEscapes = (bytes) => eachByte(bytes, (byte) => `\\x${hex(byte)}`);

/** Text in which `\xNN` is a byte that is invisible or not UTF-8. Those in `kept` stay as is. */
export function toEscaped(bytes, kept = "") {
  return latin1(bytes)
    .replace(/\\(?=x[0-9a-fA-F]{2})/g, "\\x5c")
    .replace(BEYOND_ASCII, (found, valid) => (valid ? textOf : asEscapes)(fromLatin1(found)))
    .replace(INVISIBLE, (found) => (kept.includes(found) ? found : asEscapes(utf8(found))));
}

export function fromEscaped(text) {
  const toByte = (_, pair) => String.fromCharCode(parseInt(pair, 16));
  return fromLatin1(latin1(utf8(text)).replace(/\\x([0-9a-fA-F]{2})/g, toByte));
}

/** The first key after all that have this prefix, if there is one. */
export function endOfPrefix(prefix) {
  const last = prefix.findLastIndex((byte) => byte < 0xff);
  return last < 0 ? undefined : Uint8Array.of(...prefix.subarray(0, last), prefix[last] + 1);
}
