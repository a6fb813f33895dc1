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
export const toUrl = (bytes) =>
  latin1(bytes).replace(/[^\w-]/g, (character) => `%${hex(character.charCodeAt(0))}`);
export const same = (a, b) => a.length === b.length && a.every((byte, at) => byte === b[at]);
export const startsWith = (bytes, prefix) => same(bytes.subarray(0, prefix.length), prefix);
export const isUtf8 = (bytes) => same(utf8(textOf(bytes)), bytes);

/** A test of whether a name contains `part`. In text, case does not matter. */
export function matcher(part) {
  const spell = isUtf8(part) ? (bytes) => textOf(bytes).toLowerCase() : latin1;
  const wanted = spell(part);
  return (name) => !wanted || spell(name).includes(wanted);
}

/** An error in what was typed, at this index of the text. */
export const mistake = (message, at) => Object.assign(new SyntaxError(message), { at });

/** A field that the API sends under `name`, or under `name_base64` if it is not UTF-8. */
export function field(object, name) {
  const base64 = object[`${name}_base64`];
  if (base64 !== undefined) return fromLatin1(atob(base64));
  return object[name] === undefined ? undefined : utf8(object[name]);
}

export const toHex = (bytes) => eachByte(bytes, hex, " ").replace(/(.{47}) /g, "$1\n");

export function fromHex(text) {
  const digits = text.replace(/\s/g, "");
  const wrong = text.match(/[^0-9a-f\s]/iu);
  if (wrong) throw mistake(`“${wrong[0]}” is not a hexadecimal digit`, wrong.index);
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

// Characters that are invisible alone, where they shape an emoji or a word.
const PICTURE = String.raw`\p{Extended_Pictographic}`;
const SCRIPTS = "Arab Syrc Mong Deva Beng Guru Gujr Orya Taml Telu Knda Mlym Sinh Mymr Khmr";
const JOINING = `[${SCRIPTS.replace(/(\w+) ?/g, String.raw`\p{scx=$1}`)}]`;
const SHAPING = [
  String.raw`(?<=${PICTURE}[\p{Emoji_Modifier}\ufe0f]?)\u200d(?=${PICTURE})`,
  String.raw`(?<=${PICTURE})\ufe0f|\ufe0f\u20e3`,
  String.raw`\u{1f3f4}[\u{e0061}-\u{e007a}]{5}\u{e007f}`,
  String.raw`(?<=${JOINING})[\u200c\u200d](?=${JOINING})`,
].join("|");
const INVISIBLE = new RegExp(String.raw`(${SHAPING})|(?! )[\p{Cc}\p{Cf}\p{Z}\p{DI}]`, "gu");
const ESCAPE = /\\x\{([0-9a-f]{2})\}/gi; // The braces keep a path such as C:\xdebug as it is.
const asEscapes = (bytes) => eachByte(bytes, (byte) => `\\x{${hex(byte)}}`);

/** Text in which `\x{NN}` is a byte that is invisible or not UTF-8. Those in `kept` stay as is. */
export function toEscapedText(bytes, kept) {
  const reveal = (found, shaping) =>
    shaping || kept.includes(found) ? found : asEscapes(utf8(found));
  return latin1(bytes)
    .replace(ESCAPE, (found) => `\\x{5c}${found.slice(1)}`)
    .replace(BEYOND_ASCII, (found, valid) => (valid ? textOf : asEscapes)(fromLatin1(found)))
    .replace(INVISIBLE, reveal);
}

/** A name. A space at either end is escaped too, since it could not be seen. */
export const toEscaped = (bytes) =>
  toEscapedText(bytes, "").replace(/^ +| +$/g, (spaces) => asEscapes(utf8(spaces)));

export function fromEscaped(text) {
  const toByte = (_, pair) => String.fromCharCode(parseInt(pair, 16));
  return fromLatin1(latin1(utf8(text)).replace(ESCAPE, toByte));
}

/** The first key after all that have this prefix, if there is one. */
export function endOfPrefix(prefix) {
  const last = prefix.findLastIndex((byte) => byte < 0xff);
  return last < 0 ? undefined : Uint8Array.of(...prefix.subarray(0, last), prefix[last] + 1);
}
