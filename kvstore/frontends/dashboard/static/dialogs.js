// Modal questions. The browser keeps the focus inside one, and hands it back when it closes.

import { $ } from "./dom.js";

const answers = new Map(); // For each dialog, what takes the answer to its latest question.

/** Resolves to whether the answer was yes. A question that another replaces is answered no. */
export function ask(dialog) {
  answers.get(dialog)?.(false);
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => {
    answers.set(dialog, resolve);
    dialog.onclose = () => dialog.open || resolve(dialog.returnValue === "yes");
  });
}

export function confirm(title, verb, ...text) {
  $("#confirm-title").textContent = title;
  $("#confirm-yes").textContent = verb;
  $("#confirm-text").replaceChildren(...text);
  return ask($("#confirm"));
}

/** The question was about something that is no longer on show. */
function withdraw() {
  $("#confirm").close();
  $("#confirm-title").replaceChildren();
  $("#confirm-text").replaceChildren();
}

addEventListener("hashchange", withdraw);
addEventListener("signed-out", withdraw);
