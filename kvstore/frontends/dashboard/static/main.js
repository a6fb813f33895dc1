// Switch between the views, and keep the one on show up to date.

import "./backup.js";
import * as cluster from "./cluster.js";
import * as keys from "./keys.js";
import * as tenure from "./tenure.js";
import * as traffic from "./traffic.js";
import * as transactions from "./transactions.js";

const PERIOD_MS = 1000;
const ALWAYS = [cluster.refresh, traffic.refresh];
const VIEWS = {
  overview: { live: [], once: [traffic.draw] },
  keys: { live: [], once: [keys.refresh] },
  transactions: { live: [transactions.refresh], once: [] },
  locks: { live: [tenure.refreshLocks, tenure.refreshLeases], once: [] },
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
  const name = Object.keys(VIEWS).find((each) => `#${each}` === location.hash) ?? "overview";
  view = VIEWS[name];
  for (const part of document.querySelectorAll("[data-view]")) {
    part.hidden = part.dataset.view !== name;
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${name}`);
  }
  view.once.forEach((start) => start());
  tick();
}

addEventListener("hashchange", show);
addEventListener("signed-in", show);
addEventListener("resize", traffic.draw);
document.addEventListener("visibilitychange", tick);
setInterval(tick, PERIOD_MS);
show();
