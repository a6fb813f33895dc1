// The changes that the nodes have seen in the cluster, and when they saw them, newest first.

import { recent } from "./activity.js";
import { $, dot, h, quiet, update } from "./dom.js";
import { moment, nodes, timeOfDay } from "./format.js";

const KINDS = {
  started: ["plain", "started"],
  added: ["good", "was added"],
  removed: ["plain", "was removed"],
  unreachable: ["bad", "went out of touch"],
  reachable: ["good", "is back in touch"],
  disk_full: ["bad", "ran out of disk space"],
  disk_has_room: ["good", "has disk space again"],
};

// A node that is cut off sees the others go, so for these it matters who saw them.
const POINTS_OF_VIEW = new Set(["unreachable", "reachable", "no_primary"]);

function describe({ event, node, epoch }) {
  if (event === "primary") return dot("accent", `Node ${node} became primary in epoch ${epoch}`);
  if (event === "no_primary") return dot("warn", "There was no primary");
  const [tone, deed] = KINDS[event] ?? ["plain", event]; // A newer node may know more kinds.
  return dot(tone, `Node ${node} ${deed}`);
}

function line(event) {
  const date = new Date(1000 * event.time);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = describe(event);
  if (POINTS_OF_VIEW.has(event.event)) text.append(quiet(` (seen by ${nodes(event.seen_by)})`));
  const when = h("time", { datetime: date.toISOString() }, (isToday ? timeOfDay : moment)(date));
  return h("li", {}, when, text);
}

export function draw() {
  const refusal = recent.refusal && h("li", {}, recent.refusal.cloneNode(true));
  update($("#events ol"), refusal ?? recent.events.map(line).reverse());
}
