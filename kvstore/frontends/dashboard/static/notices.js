// Notices that have one button, at their right.

import { button, h, notify } from "./dom.js";

export function notifyWithButton(notice, [label, action], ...content) {
  notify(notice, ...content);
  notice.prepend(h("span", { class: "actions" }, button(label, action)));
}
