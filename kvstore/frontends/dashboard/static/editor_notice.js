// What the editor says about a read or a write: that it is pending, done, refused or in doubt.

import { Failure, NO_ANSWER } from "./api.js";
import { diff } from "./diff.js";
import { $, code, notify } from "./dom.js";
import { count, sentence } from "./format.js";
import { preview } from "./values.js";

const notice = $("#editor-notice");
const IN_DOUBT = "This may be out of date.";

export const mention = (...content) => notify(notice, ...content);
export const clear = () => notify(notice);
export const isProblem = () => notice.matches(".warn, .bad");

/** Say something where it will be seen, even if it answers a button far down the history. */
export function say(...content) {
  mention(...content);
  notice.scrollIntoView({ block: "nearest" });
}

/** Why a read failed. Any error but a `Failure` is a bug, and is thrown on. */
export function reasonOf(error) {
  if (!(error instanceof Failure)) throw error;
  return error.message || "This node does not answer.";
}

export const doubt = (error) => mention("warn", IN_DOUBT, reasonOf(error));
export const endDoubt = () => notice.textContent.startsWith(IN_DOUBT) && clear();

/** How the key is `now`, beside `mine` if there is that, or else beside the `entry` on show. */
export function comparison(entry, now, mine) {
  if (!now.value) return "It was deleted or has expired, and its ttl or lease went with it.";
  const revision = `revision ${count(now.revision)}`;
  if (!mine) {
    return entry.value
      ? [`This is what changed, up to ${revision}:`, diff(entry, now)]
      : [`At ${revision} it holds `, code(preview(now))];
  }
  return [`Yours (+) differs from ${revision} (−) like this:`, diff(now, mine)];
}

/** Say why a write failed, or that it may not have. */
export function complain(error) {
  if (!(error instanceof Failure || error instanceof SyntaxError)) throw error;
  if ([NO_ANSWER, 500, 504].includes(error.status)) {
    const advice = "It is safe to try again: if it was, you will see a conflict.";
    return say("warn", "It is not known whether that was written.", advice);
  }
  say("bad", "Nothing was written.", sentence(error.message || "sign in first"));
}
