// Requests to the node that served this page, and what to say when they fail.

import { toUrl } from "./bytes.js";
import { empty, h } from "./dom.js";
import { sentence } from "./format.js";
import { parseKeepingValues } from "./json.js";
import * as token from "./token.js";

const PATIENCE_MS = 8000; // Longer than the node's own, which ends in a better message.
export const NO_ANSWER = 0;
const PLACE_IN_REQUEST = /^(then|if)\[\d+\]: | \(byte \d+\)$/g; // The user never saw the request.

const HEADLINES = {
  [NO_ANSWER]: "This node does not answer.",
  401: "Sign in to see this.",
  403: "Your token may not see this.",
  503: "Not available now.",
};

export class Failure extends Error {
  constructor(status, message = "") {
    super(message && sentence(message));
    this.status = status;
  }
}

/** What a panel shows in place of its content. Any other error is a bug, and is thrown on. */
export function explain(error) {
  if (!(error instanceof Failure)) throw error;
  return empty(h("strong", {}, HEADLINES[error.status] ?? "That failed."), error.message);
}

function urlOf(path, query) {
  const spell = (value) => (value instanceof Uint8Array ? toUrl(value) : encodeURIComponent(value));
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return given.length ? `${path}?${given.map(([n, v]) => `${n}=${spell(v)}`).join("&")}` : path;
}

/** Resolves to what `read` makes of a successful reply, or rejects with a `Failure`. */
export async function request(path, options = {}) {
  const { query = {}, read = (reply) => reply.text(), patienceMs = PATIENCE_MS, ...rest } = options;
  if (token.isAwaited()) throw new Failure(401);
  const sent = token.current();
  const headers = { ...rest.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
  headers["KV-Dashboard"] = "true"; // So that the node does not count this as its clients' traffic.
  const timeout = patienceMs && AbortSignal.timeout(patienceMs);
  const signal = AbortSignal.any([rest.signal, timeout].filter(Boolean));
  let reply, result;
  try {
    reply = await fetch(urlOf(path, query), { ...rest, headers, signal });
    if (reply.ok) result = await read(reply);
  } catch {
    throw new Failure(NO_ANSWER);
  }
  if (sent !== token.current()) throw new Failure(401); // The token ended meanwhile.
  if (reply.ok) return result;
  const { error } = await reply.json().catch(() => ({}));
  if (!error?.message) throw new Failure(NO_ANSWER, `a proxy answered ${reply.status}`);
  if (reply.status === 401) token.refused(sent, sentence(error.message));
  throw new Failure(reply.status, error.message.replace(PLACE_IN_REQUEST, ""));
}

export const json = async (path, options) => parseKeepingValues(await request(path, options));
