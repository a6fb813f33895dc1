// Find the first mistake in JSON that was typed. Browsers and the node each word theirs in their
// own way, and not all of them say where it is.

import { mistake } from "./bytes.js";

const SPACE = /[ \t\r\n]*/y;
const OPEN_STRING = /"(?:[^"\\\0-\x1f]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*/y;
const SCALAR = /true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const DEPTH_MAX = 128; // As on the node.

/** Throws a `SyntaxError` with the index of the mistake, if there is one. */
export function checkJson(text) {
  let at = 0;
  const fail = (problem) => {
    throw mistake(`this is not JSON: ${problem}`, at);
  };
  const skip = (pattern) => {
    pattern.lastIndex = at;
    return pattern.test(text) && (at = pattern.lastIndex) >= 0;
  };
  const take = (character) => skip(SPACE) && text[at] === character && ++at;

  function string() {
    if (!(skip(SPACE) && skip(OPEN_STRING))) return false;
    if (text[at] === "\\") fail("that is not an escape; write a backslash as \\\\");
    if (text[at] !== '"') fail("a string needs its closing quote before a line's end or a tab");
    return ++at;
  }

  function member(depth) {
    if (!string()) fail("expected a name in double quotes");
    if (!take(":")) fail("expected a colon");
    value(depth);
  }

  function items(item, close, depth) {
    if (depth > DEPTH_MAX) fail(`it may nest only ${DEPTH_MAX} deep`);
    if (take(close)) return;
    do item(depth);
    while (take(","));
    if (!take(close)) fail(`expected a comma or ${close}`);
  }

  function value(depth) {
    if (take("{")) items(member, "}", depth + 1);
    else if (take("[")) items(value, "]", depth + 1);
    else if (!string() && !skip(SCALAR)) fail("expected a value");
  }

  value(0);
  if (skip(SPACE) && at < text.length) fail("there is more after the end of the value");
}
