// Switch between the views, and keep the one on show up to date.

import "./backup.js";
import * as busiest from "./busiest.js";
import * as cluster from "./cluster.js";
import "./filters.js";
import * as keys from "./keys.js";
import * as overview from "./overview.js";
import * as queues from "./queues.js";
import * as tenure from "./tenure.js";
import * as transactions from "./transactions.js";

const PERIOD_MS = 1000;
const ALWAYS = [cluster.refresh];
const VIEWS = {
  overview: {
    live: [overview.refresh, busiest.refreshIfDue],
    once: [overview.draw, busiest.refresh],
  },
  keys: { live: [], once: [keys.refresh] },
  transactions: { live: [transactions.refresh], once: [] },
  locks: { live: [tenure.refreshLocks, tenure.refreshLeases], once: [] },
  queues: { live: [queues.refresh], once: [] },
};

const running = new Set();
let view;

function tick() {
  if (document.hidden) return;
  for (const refresh of [...ALWAYS, ...view.live]) {
    if (running.has(refresh)) continue; // A slow node gets no pile of requests.
    running.add(refresh);
    refresh().finally(() => running.delete(refresh));
  }
}

function show() {
  const [wanted] = location.hash.split("?");
  const name = Object.keys(VIEWS).find((each) => `#${each}` === wanted) ?? "overview";
  view = VIEWS[name];
  for (const part of document.querySelectorAll("[data-view]")) {
    part.hidden = part.dataset.view !== name;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash.split("?")[0] === `#${name}`);
  }
  view.once.forEach((start) => start());
  tick();
}

addEventListener("hashchange", show);
addEventListener("signed-in", show);
addEventListener("resize", overview.draw);
addEventListener("cluster-changed", tick);
document.addEventListener("visibilitychange", tick);
setInterval(tick, PERIOD_MS);
show();
