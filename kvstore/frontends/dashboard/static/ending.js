// Buttons that end what a client holds. Each asks first, and then says what came of it.

import { Failure, NO_ANSWER, json } from "./api.js";
import { confirm } from "./dialogs.js";
import { $, h, notify } from "./dom.js";
import { notifyWithButton } from "./notices.js";

const OUTCOME_UNKNOWN = 504;
const notice = $("#outcome");

/**
 * `subject` names what a DELETE of `path` ends. If the reply's field `proof` is false, that had
 * ended already. Tables are patched in place, so the button holds all this and has no listener.
 */
export const endButton = (ending) =>
  h(
    "button",
    { type: "button", class: "small danger", "data-ending": JSON.stringify(ending) },
    ending.verb,
  );

const dismiss = () => notify(notice);
const report = (...content) => notifyWithButton(notice, ["Dismiss", dismiss], ...content);

async function end({ verb, done, subject, effect, path, proof }) {
  if (!(await confirm(`${verb} ${subject}?`, verb, effect))) return;
  notify(notice, "accent", "Waiting for the cluster…");
  const tooLate = () => report("warn", "Nothing was changed.", "It had ended already.");
  try {
    const reply = await json(path, { method: "DELETE" });
    if (proof && !reply[proof]) tooLate();
    else report("good", `${done} ${subject}.`);
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    if ([NO_ANSWER, OUTCOME_UNKNOWN].includes(error.status)) {
      report("warn", "That was not confirmed.", `If ${subject} is still listed, try again.`);
    } else {
      report("bad", `Could not ${verb.toLowerCase()} ${subject}.`, error.message);
    }
  }
  dispatchEvent(new Event("cluster-changed"));
}

addEventListener("signed-out", dismiss);
document.addEventListener("click", ({ target }) => {
  if (target.dataset?.ending) end(JSON.parse(target.dataset.ending));
});
