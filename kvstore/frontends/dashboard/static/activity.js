// What the nodes remember of the last few minutes. So nothing is lost while the tab is hidden.

import { NO_ANSWER, explain, json } from "./api.js";

export const KEPT_S = 300;
const OVERLAP_S = 3; // Asked for again, in case a node was late with them.
const TIMEOUT_S = 1; // For a node that has just stopped answering the others.

const now = () => Date.now() / 1000; // Unlike `performance.now`, it runs on while a laptop sleeps.
let fetchedAt = -Infinity;

export const recent = {
  traffic: [], // A point for each second, oldest first.
  end: undefined, // The latest second that the nodes have added up.
  events: [],
  nodes: [], // Those that answered.
  missing: [],
  refusal: undefined, // What to show in place of all this.
};

/** How many seconds ago a point's second ended, whether or not the browser's clock is right. */
export function ageOf(point) {
  const unseen = Math.max(0, Math.round(now() - fetchedAt) - 1);
  return recent.end - point.time + unseen;
}

/** The points of the last few seconds. There are none if the cluster has stopped answering. */
export const lastSeconds = (seconds) => recent.traffic.filter((point) => ageOf(point) < seconds);

/** Whether a point lacks a node that was serving then. Its requests were lost when it stopped. */
function isPartial(point, events) {
  const later = events.filter(({ time }) => time > point.time + 1);
  const changes = later.filter(({ event }) => event === "unreachable" || event === "reachable");
  const wasUp = (node) => changes.find((change) => change.node === node).event === "unreachable";
  return changes.some(({ node }) => wasUp(node) && !point.nodes.some(({ id }) => id === node));
}

export async function refresh() {
  const seconds = Math.min(KEPT_S, Math.ceil(Math.abs(now() - fetchedAt)) + OVERLAP_S);
  try {
    const reply = await json("v1/activity", { query: { seconds, timeout: TIMEOUT_S } });
    const fresh = reply.traffic.filter((point) => !isPartial(point, reply.events));
    const [first, last] = [fresh[0]?.time ?? Infinity, reply.traffic.at(-1)?.time];
    recent.end = last;
    const earlier = recent.traffic.filter(({ time }) => time < first && time > last - KEPT_S);
    Object.assign(recent, reply, { traffic: [...earlier, ...fresh], refusal: undefined });
    fetchedAt = now();
  } catch (error) {
    if (error.status === NO_ANSWER) return; // The alarm says so, and the charts show a gap.
    Object.assign(recent, { traffic: [], events: [], missing: [], refusal: explain(error) });
    fetchedAt = -Infinity;
  }
}
