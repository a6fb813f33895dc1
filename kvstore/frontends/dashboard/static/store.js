// Reading and writing keys. Here a key or value is always bytes, and every write is guarded.
//
// In a path a key is base64url, because browsers and proxies rewrite `..` and `//`.

import { json } from "./api.js";
import { field, isUtf8, textOf, toBase64 } from "./bytes.js";

const named = (key) => ({ key_base64: toBase64(key) });
const inPath = (key) => toBase64(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const transact = (body) => json("v1/txn", { method: "POST", body: JSON.stringify(body) });

function entryOf(raw) {
  if (raw.type === "text") raw.value = JSON.parse(raw.value);
  return { ...raw, key: field(raw, "key"), value: field(raw, "value") };
}

const folderOf = (raw) => ({ ...raw, prefix: field(raw, "prefix") });

/** A key that is absent has revision 0, and no value. */
export async function get(key) {
  const { results } = await transact({ then: [{ op: "get", ...named(key) }] });
  return results[0].entry ? entryOf(results[0].entry) : { key, revision: 0 };
}

/** The keys and folders directly under a prefix, or all its keys if there is no delimiter. */
export async function* level(prefix, delimiter, limit) {
  for await (const page of pages("v1/kv", { prefix, delimiter, limit })) {
    const folders = (page.folders ?? []).map(folderOf);
    yield { ...page, folders, entries: page.entries.map(entryOf) };
  }
}

/** The changes under a prefix, newest first and without their values. */
export async function* changes(prefix, limit) {
  for await (const page of pages("v1/changes", { prefix, limit, keys_only: true })) {
    yield { events: page.changes.map(entryOf), more: page.more };
  }
}

/** The keys under a prefix whose names contain `search`. The node looks at some for each page. */
export async function* names(prefix, search, limit) {
  for await (const page of pages("v1/names", { prefix, search, limit })) {
    yield { ...page, keys: page.keys.map((each) => field(each, "key")) };
  }
}

async function* pages(path, query) {
  let cursor;
  do {
    const page = await json(path, { query: { ...query, cursor } });
    cursor = page.cursor;
    yield { ...page, more: Boolean(cursor) };
  } while (cursor);
}

export async function history(key, cursor, limit) {
  const page = await json(`v1/history_base64/${inPath(key)}`, { query: { cursor, limit } });
  return { ...page, versions: page.versions.map(entryOf) };
}

/** These resolve to the new revision, or to null if the key is no longer at `revision`. */
export function remove({ key, revision }) {
  return guarded(key, revision, { op: "delete" });
}

/** `life` is `{ttl}`, `{keep_ttl: true}`, or empty for a key that never expires. */
export async function put({ key, revision }, { type, value }, life) {
  if (type === "json") return putJson(key, revision, value, life);
  return guarded(key, revision, { op: "put", type, ...life }, valueField(type, value));
}

function valueField(type, value) {
  if (type === "bytes") return `,"value_base64":"${toBase64(value)}"`;
  if (!isUtf8(value)) throw new SyntaxError("text must be UTF-8; choose the type bytes for this");
  return `,"value":${JSON.stringify(textOf(value))}`;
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
