// Modal questions. The browser keeps the focus inside one, and hands it back when it closes.

import { $ } from "./dom.js";

/** Resolves to whether the answer was yes. */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

export function confirm(title, verb, ...text) {
  $("#confirm-title").textContent = title;
  $("#confirm-yes").textContent = verb;
  $("#confirm-text").replaceChildren(...text);
  return ask($("#confirm"));
}
