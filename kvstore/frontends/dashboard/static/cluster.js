// The cluster as this node sees it: its health, its members, and an alarm when it cannot serve.

import { NO_ANSWER, explain, json } from "./api.js";
import { $, code, dot, h, notify, pill, quiet, table, update } from "./dom.js";
import { count, counted, duration, offset, rate, sentence, timeOfDay } from "./format.js";
import { healthOf } from "./health.js";
import { loadOf } from "./traffic.js";

const PATIENCE_MS = 3000; // A node answers this at once, whatever the others do.
const ARCHIVE_LAG_S_MAX = 5;
const UNKNOWN = "–";
const answerers = new Set(); // The nodes that have answered at this address.
let last; // The latest status, and when it came.

const isBehindBalancer = () => answerers.size > 1;

/** A balancer fails one request when a node dies, and sends the next to another. So ask twice. */
function fetchStatus() {
  const ask = () => json("v1/status", { patienceMs: PATIENCE_MS });
  return ask().catch((error) =>
    error.status === NO_ANSWER && isBehindBalancer() ? ask() : Promise.reject(error),
  );
}

export async function refresh() {
  try {
    last = { status: await fetchStatus(), at: new Date() };
  } catch (error) {
    return fail(error);
  }
  const { status } = last;
  const health = healthOf(status);
  answerers.add(status.id);
  document.title = isBehindBalancer() ? "kvstore" : `Node ${status.id} · kvstore`;
  document.body.classList.remove("stale");
  update($("#node"), isBehindBalancer() ? "through a balancer" : `node ${status.id}`);
  update($("#cluster"), status.cluster && ["cluster ", code(status.cluster)]);
  update($("#summary"), tiles(status, health));
  drawMembers();
  notify($("#alarm"), health.tone, ...(health.alarm ?? []));
  notify($("#archive"), ...archiveLine(status.archive));
}

export function drawMembers() {
  if (last) update($("#members .body"), members(last.status));
}

function archiveLine(archive) {
  if (!archive) return [];
  const { lag, error } = archive;
  const headline = `The archive is ${lag ? `${duration(Math.ceil(lag))} behind` : "up to date"}.`;
  if (error) return ["warn", lag ? headline : "The archive cannot be written.", sentence(error)];
  return [lag > ARCHIVE_LAG_S_MAX ? "warn" : "good", headline];
}

function fail(error) {
  const silent = error.status === NO_ANSWER;
  document.body.classList.toggle("stale", silent);
  if (silent && last) {
    const { status, at } = last;
    const health = { tone: "bad", name: "Unknown", detail: "this address does not answer" };
    const links = status.members.filter(({ id, url }) => !isThisOne(id) && /^https?:/.test(url));
    update($("#summary"), tiles(status, health));
    notify(
      $("#alarm"),
      "bad",
      isBehindBalancer() ? "No node answers at this address." : `Node ${status.id} is unreachable.`,
      `The last answer was at ${timeOfDay(at)}, and what you see is from then. Still trying.`,
      links.map(({ id, url }) => h("a", { href: url }, `Open node ${id}`)),
    );
  } else {
    last = undefined;
    update($("#summary"));
    update($("#members .body"), explain(error));
    notify($("#archive"));
    notify($("#alarm"), "bad", silent && "This node is unreachable.", "Still trying.");
  }
}

const isThisOne = (id) => !isBehindBalancer() && answerers.has(id);

function tiles(status, { tone, name, detail, canLose }) {
  const tile = (title, figure, note) =>
    h(
      "div",
      {},
      h("dt", {}, title),
      h("dd", { class: "figure" }, figure),
      h("dd", { class: "quiet" }, note),
    );
  const spare =
    canLose === undefined ? [UNKNOWN] : [counted(canLose, "node"), "and still take writes"];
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
    isThisOne(id) && quiet("(this one)"),
  ];
  const role = (member) => {
    if (!member.reachable) return pill("bad", "unreachable");
    if (member.id === status.primary) return pill("accent", "primary");
    if (member.read_only) return pill("plain", "read-only");
    if (!member.voting) return pill("warn", "joining");
    return status.primary === null ? pill("warn", "electing") : pill("plain", "replica");
  };
  const disk = ({ reachable, disk_full }) => reachable && disk_full && pill("bad", "disk full");
  const load = ({ id, reachable }) =>
    reachable && loadOf(id) !== undefined ? rate(loadOf(id)) : UNKNOWN;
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
      ["Role", (member) => [role(member), disk(member)]],
      ["Address", ({ url }) => (url ? code(url) : UNKNOWN)],
      ["Version", ({ version }) => version ?? UNKNOWN],
      ["Requests", load, "number"],
      ["Lag", lag, "number"],
      ["Clock offset", clock, "number"],
    ],
    status.members,
  );
}
