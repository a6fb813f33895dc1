// The cluster as this node sees it: its health, its members, and an alarm when it cannot serve.

import { NO_ANSWER, explain, json } from "./api.js";
import { $, code, dot, h, notify, pill, quiet, table, update } from "./dom.js";
import * as events from "./events.js";
import { count, counted, duration, offset, timeOfDay } from "./format.js";

const PATIENCE_MS = 3000; // A node answers this at once, whatever the others do.
const ARCHIVE_LAG_S_MAX = 5;
const UNKNOWN = "–";
let last; // The latest status, and when it came.

export async function refresh() {
  try {
    last = { status: await json("v1/status", { patienceMs: PATIENCE_MS }), at: new Date() };
  } catch (error) {
    return fail(error);
  }
  const { status } = last;
  const health = healthOf(status);
  document.title = `Node ${status.id} · kvstore`;
  document.body.classList.remove("stale");
  update($("#node"), `node ${status.id}`);
  update($("#cluster"), status.cluster && ["cluster ", code(status.cluster)]);
  update($("#summary"), tiles(status, health));
  update($("#members .body"), members(status));
  notify($("#alarm"), health.tone, ...(health.alarm ?? []));
  notify($("#archive"), ...archiveLine(status.archive));
  events.observe(status);
}

function archiveLine(archive) {
  if (!archive) return [];
  const { lag, error } = archive;
  const headline = `The archive is ${lag ? `${count(Math.ceil(lag))} s behind` : "up to date"}.`;
  const problem = error ? `${error[0].toUpperCase()}${error.slice(1)}.` : "";
  return [error || lag > ARCHIVE_LAG_S_MAX ? "warn" : "good", headline, problem];
}

function fail(error) {
  const silent = error.status === NO_ANSWER;
  document.body.classList.toggle("stale", silent);
  if (silent && last) {
    const { status, at } = last;
    const health = { tone: "bad", name: "Unknown", detail: "this node does not answer" };
    const links = status.members.filter(({ id, url }) => id !== status.id && /^https?:/.test(url));
    update($("#summary"), tiles(status, health));
    notify(
      $("#alarm"),
      "bad",
      `Node ${status.id} is unreachable.`,
      `It last answered at ${timeOfDay(at)}, and what you see is from then. Still trying.`,
      links.map(({ id, url }) => h("a", { href: url }, `Open node ${id}`)),
    );
    events.lose(status.id);
  } else {
    update($("#summary"));
    update($("#members .body"), explain(error));
    notify($("#alarm"), "bad", silent && "This node is unreachable.", "Still trying.");
  }
}

function healthOf({ id, role, primary, members, can_lose }) {
  const voters = members.filter((member) => member.voting);
  const up = voters.filter((member) => member.reachable).length;
  const detail = `${up} of ${counted(voters.length, "voter")} in touch`;
  if (role === "joining") {
    const alarm = [`Node ${id} is joining.`, "It votes once it has met the others and caught up."];
    return { tone: "warn", name: "Joining", detail, alarm };
  }
  if (primary === null && 2 * up <= voters.length) {
    const effect = "Writes and linearizable reads fail here until more are back.";
    const alarm = [`Node ${id} has no majority.`, `It has ${detail}. ${effect}`];
    return { tone: "bad", name: "No majority", detail, alarm };
  }
  if (primary === null) {
    const alarm = ["There is no primary.", "Requests wait while one is elected."];
    return { tone: "warn", name: "Electing", detail, alarm };
  }
  const whole = members.every((member) => member.reachable);
  return { tone: whole ? "good" : "warn", name: whole ? "Healthy" : "Degraded", detail, can_lose };
}

function tiles(status, { tone, name, detail, can_lose }) {
  const tile = (title, figure, note) =>
    h(
      "div",
      {},
      h("dt", {}, title),
      h("dd", { class: "figure" }, figure),
      h("dd", { class: "quiet" }, note),
    );
  const spare =
    can_lose === undefined ? [UNKNOWN] : [counted(can_lose, "node"), "and still take writes"];
  return [
    tile("Cluster", dot(tone, name), detail),
    tile(
      "Primary",
      status.primary === null ? "None" : `Node ${status.primary}`,
      `epoch ${status.epoch}`,
    ),
    tile("Can lose", ...spare),
    tile("Revision", count(status.revision), `history from ${count(status.oldest_revision)}`),
  ];
}

function members(status) {
  const name = ({ id, reachable }) => [
    dot(reachable ? "good" : "bad", `Node ${id} `),
    id === status.id && quiet("(this one)"),
  ];
  const role = (member) => {
    if (!member.reachable) return pill("bad", "unreachable");
    if (member.id === status.primary) return pill("accent", "primary");
    if (member.read_only) return pill("plain", "read-only");
    if (!member.voting) return pill("warn", "joining");
    return status.primary === null ? pill("warn", "electing") : pill("plain", "replica");
  };
  const lag = ({ lag }) => (lag === null ? UNKNOWN : counted(lag, "entry", "entries"));
  const clock = ({ reachable, clock_offset, clock_uncertainty }) =>
    reachable && clock_offset !== null
      ? [
          offset(clock_offset),
          clock_uncertainty !== null && quiet(` ± ${duration(clock_uncertainty)}`),
        ]
      : UNKNOWN;
  return table(
    [
      ["Member", name],
      ["Role", role],
      ["Address", ({ url }) => (url ? code(url) : UNKNOWN)],
      ["Version", ({ version }) => version ?? UNKNOWN],
      ["Lag", lag, "number"],
      ["Clock offset", clock, "number"],
    ],
    status.members,
  );
}
