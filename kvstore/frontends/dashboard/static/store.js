// Reading and writing keys. Here a key or value is always bytes, and every write is guarded.
//
// In a path a key is base64url, because browsers and proxies rewrite `..` and `//`.

import { json } from "./api.js";
import { endOfPrefix, field, same, textOf, toBase64, utf8 } from "./bytes.js";

const named = (key) => ({ key_base64: toBase64(key) });
const inPath = (key) => toBase64(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const transact = (body) => json("v1/txn", { method: "POST", body: JSON.stringify(body) });

function entryOf(raw) {
  if (raw.type === "text") raw.value = JSON.parse(raw.value);
  return { ...raw, key: field(raw, "key"), value: field(raw, "value") };
}

/** A key that is absent has revision 0, and no value. */
export async function get(key) {
  const { results } = await transact({ then: [{ op: "get", ...named(key) }] });
  return results[0].entry ? entryOf(results[0].entry) : { key, revision: 0 };
}

/** Pages go by key and not by cursor, which would hold them all to the first one's snapshot. */
export async function list(prefix, start, limit) {
  const range = start ? { start, end: endOfPrefix(prefix) } : { prefix };
  // In a body, because two long bounds would make a URL that a proxy refuses.
  const bounds = Object.entries(range).filter(([, bound]) => bound);
  const fields = bounds.map(([name, bound]) => [`${name}_base64`, toBase64(bound)]);
  const listing = { op: "list", ...Object.fromEntries(fields), limit };
  const [page] = (await transact({ then: [listing] })).results;
  const entries = page.entries.map(entryOf);
  return { entries, next: page.more ? Uint8Array.of(...entries.at(-1).key, 0) : null };
}

export async function history(key, cursor, limit) {
  const page = await json(`v1/history_base64/${inPath(key)}`, { query: { cursor, limit } });
  return { ...page, versions: page.versions.map(entryOf) };
}

/** These resolve to the new revision, or to null if the key is no longer at `revision`. */
export function remove({ key, revision }) {
  return guarded(key, revision, { op: "delete" });
}

export async function put({ key, revision }, { type, value }, ttl) {
  const life = ttl ? { ttl } : { keep_ttl: true };
  if (type === "json") return putJson(key, revision, value, life);
  return guarded(key, revision, { op: "put", type, ...life }, valueField(type, value));
}

function valueField(type, value) {
  if (type === "bytes") return `,"value_base64":"${toBase64(value)}"`;
  return `,"value":${JSON.stringify(checkedText(value))}`;
}

function checkedText(value) {
  const text = textOf(value);
  if (!same(utf8(text), value)) throw new SyntaxError("text must be UTF-8");
  return text;
}

async function guarded(key, revision, operation, moreFields = "") {
  const condition = JSON.stringify({ ...named(key), revision });
  const write = `${JSON.stringify({ ...operation, ...named(key) }).slice(0, -1)}${moreFields}}`;
  const body = `{"if":[${condition}],"then":[${write}],"else":[]}`;
  const reply = await json("v1/txn", { method: "POST", body });
  return reply.ok ? reply.revision : null;
}

/** Only a PUT keeps the white space around a JSON value. */
async function putJson(key, revision, body, query) {
  const guard = revision ? { "If-Match": `"${revision}"` } : { "If-None-Match": "*" };
  const headers = { "Content-Type": "application/json", ...guard };
  try {
    const path = `v1/kv_base64/${inPath(key)}`;
    return (await json(path, { method: "PUT", headers, body, query })).revision;
  } catch (error) {
    if (error.status === 412) return null;
    throw error;
  }
}
