// Parse a reply, but leave stored values as their source. `JSON.parse` would round large numbers,
// reorder some fields and drop repeated ones.

/** Like `JSON.parse`, except that each outermost field named "value" is its own JSON text. */
export function parseKeepingValues(text) {
  const pieces = [];
  let copied = 0;
  for (let at = text.indexOf('"'); at >= 0; at = text.indexOf('"', at)) {
    if (text.startsWith('"value":', at)) {
      const start = at + '"value":'.length;
      at = endOfValue(text, start);
      pieces.push(text.slice(copied, start), JSON.stringify(text.slice(start, at)));
      copied = at;
    } else {
      at = endOfString(text, at);
    }
  }
  return JSON.parse(pieces.join("") + text.slice(copied));
}

function endOfString(text, at) {
  for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
  return at + 1;
}

function endOfValue(text, at) {
  for (let depth = 0; at < text.length;) {
    const character = text[at];
    if (depth === 0 && ",}".includes(character)) break;
    if ("[{".includes(character)) depth++;
    if ("]}".includes(character)) depth--;
    at = character === '"' ? endOfString(text, at) : at + 1;
  }
  return at;
}
