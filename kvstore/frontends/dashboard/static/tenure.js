// The lists of locks and leases: who holds each and who waits, with a button to end it.

import { field, toEscaped, toUrl } from "./bytes.js";
import { clamped, nameOf, ofOwner, tokenCell } from "./cells.js";
import { h, pill, quiet, table } from "./dom.js";
import { endButton } from "./ending.js";
import { count, duration, shortened } from "./format.js";
import { listing } from "./listing.js";

const RELEASE = {
  verb: "Release",
  done: "Released",
  effect:
    "The next waiter gets the lock. The holder may work on until it notices, " +
    "but its fenced writes are refused.",
  proof: "released",
};
const REMOVE = {
  verb: "Remove",
  done: "Removed",
  effect: "Its wait ends with an error. If it has just been given the lock, it loses that.",
};

function endClaim({ lock, claim, waits }) {
  const name = field(lock, "name");
  const what = `${waits ? "wait for" : "hold on"} “${shortened(toEscaped(name))}”`;
  return endButton({
    ...(waits ? REMOVE : RELEASE),
    subject: `the ${what}${ofOwner(claim)}, with fence ${claim.fence}`,
    path: `v1/locks/${toUrl(name)}?fence=${claim.fence}`,
  });
}

function state({ claim, waits }) {
  const text = `${waits ? "waits" : "holds"}${claim.shared ? ", shared" : ""}`;
  return pill(waits ? "warn" : "accent", text);
}

/** The first row of a lock names it, and says if it has more claims than are listed. */
function lockCell({ lock, claim }) {
  if (claim !== lock.holders[0]) return h("span", { class: "again" }, nameOf(lock, "name"));
  const listed = lock.holders.length + lock.waiters.length;
  const all = `${count(lock.holding)} holding and ${count(lock.waiting)} waiting`;
  const rest = listed < lock.holding + lock.waiting && quiet(`${all}; ${listed} listed`);
  return [nameOf(lock, "name"), rest];
}

const claimsOf = (lock) => [
  ...lock.holders.map((claim) => ({ lock, claim, waits: false })),
  ...lock.waiters.map((claim) => ({ lock, claim, waits: true })),
];

const CLAIMS = [
  ["Lock", lockCell, "subject"],
  ["State", state],
  ["Token", ({ claim }) => tokenCell(claim)],
  ["Label", ({ claim }) => (claim.holder ? clamped(claim.holder) : quiet("none"))],
  ["Lease", ({ claim }) => claim.lease, "number"],
  ["Fence", ({ claim }) => claim.fence, "number"],
  ["Action", endClaim, "action"],
];

export const refreshLocks = listing({
  card: "#held",
  filter: "#lock-filter",
  name: "locks",
  query: { claims: true },
  none: "No lock is held.",
  render: (locks) => table(CLAIMS, locks.flatMap(claimsOf)),
});

const gauge = ({ ttl, remaining }) =>
  h("progress", { max: ttl, value: remaining, "aria-label": "Share of its time that is left" });

const revoke = (lease) =>
  endButton({
    verb: "Revoke",
    done: "Revoked",
    subject: `lease ${lease.id}${ofOwner(lease)}`,
    effect: "Its keys are deleted, and its locks are released.",
    path: `v1/leases/${lease.id}`,
  });

const LEASES = [
  ["Lease", ({ id }) => id],
  ["Token", tokenCell],
  ["Time left", gauge],
  ["Ends in", ({ remaining }) => duration(remaining), "number"],
  ["Time to live", ({ ttl }) => duration(ttl), "number"],
  ["Action", revoke, "action"],
];

export const refreshLeases = listing({
  card: "#leases",
  filter: "#lock-filter",
  name: "leases",
  none: "There is no lease.",
  render: (leases) => table(LEASES, leases),
});
