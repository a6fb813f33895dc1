// What the access token may do, and a line that tells the holder of a limited one.

import { json } from "./api.js";
import { field, startsWith, toEscaped } from "./bytes.js";
import { $, code, notify } from "./dom.js";

const EVERYTHING = [new Uint8Array()];
const notice = $("#grants");
let known;

/** Resolves to the prefixes that the token may read. */
export async function readable() {
  known ??= await json("v1/whoami");
  const { token } = known;
  if (!token || token.admin) return EVERYTHING;
  const [read, write] = ["read", "write"].map((access) =>
    token.grants.filter((grant) => grant.access === access).map((grant) => field(grant, "prefix")),
  );
  const text = ["This token may read ", ...inWords(read), ". It may write ", ...inWords(write)];
  notify(notice, "plain", `Signed in as ${token.name}.`, ...text, ".");
  return read;
}

export const covers = (prefixes, name) => prefixes.some((prefix) => startsWith(name, prefix));

function inWords(prefixes) {
  if (!prefixes.length) return ["nothing"];
  if (prefixes.some((prefix) => !prefix.length)) return ["every key"];
  return prefixes.flatMap((prefix, at) => [at ? ", " : "keys under ", code(toEscaped(prefix))]);
}

function forget() {
  known = undefined;
  notify(notice);
}

function introduce() {
  forget();
  readable().catch(() => {}); // The key browser asks again, and shows what went wrong.
}

addEventListener("signed-out", forget);
addEventListener("signed-in", introduce);
introduce();
