// A log of what changed from one status to the next, newest first.

import { $, dot, h } from "./dom.js";
import { timeOfDay } from "./format.js";

const KEPT = 50;
let before;
let lost = false;

function add(tone, text) {
  const list = $("#events ol");
  list.prepend(h("li", {}, h("time", {}, timeOfDay(new Date())), dot(tone, text)));
  list.children[KEPT]?.remove();
}

export function lose(id) {
  if (!lost) add("bad", `Node ${id} stopped answering this page`);
  lost = true;
}

export function observe(status) {
  const { id, primary, epoch } = status;
  if (lost) add("good", `Node ${id} answers this page again`);
  if (before) compareMembers(before.members, status.members);
  if (primary === null) {
    if (before?.primary !== null) add("warn", "There is no primary");
  } else if (primary !== before?.primary || epoch !== before.epoch) {
    add("accent", `Node ${primary} ${before ? "became" : "is"} primary in epoch ${epoch}`);
  }
  [before, lost] = [status, false];
}

function compareMembers(earlier, later) {
  const gone = new Map(earlier.map((member) => [member.id, member]));
  for (const { id, reachable } of later) {
    const was = gone.get(id);
    if (!was) add("good", `Node ${id} was added`);
    else if (reachable && !was.reachable) add("good", `Node ${id} is in touch`);
    else if (!reachable && was.reachable) add("bad", `Node ${id} is out of touch`);
    gone.delete(id);
  }
  for (const id of gone.keys()) add("plain", `Node ${id} was removed`);
}
