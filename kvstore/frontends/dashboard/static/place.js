// Where the key browser is. It is kept in the URL, so that reload, Back and links work.

import { $, h } from "./dom.js";

const VIEW = "#keys";
const DEFAULTS = { list: "keys", prefix: "", find: "", delimiter: "/", key: "" };
let place = DEFAULTS; // Names are in their escaped form.

const isOnShow = () => location.hash.split("?")[0] === VIEW;
export const current = () => place;

function urlOf(fields) {
  const given = Object.entries(fields).filter(([name, value]) => value !== DEFAULTS[name]);
  return given.length ? `${VIEW}?${new URLSearchParams(given)}`.replaceAll("%2F", "/") : VIEW;
}

export function readUrl() {
  if (!isOnShow()) return;
  const query = new URLSearchParams(location.hash.slice(VIEW.length));
  const read = ([name, usual]) => [name, query.get(name) ?? usual];
  amend(Object.fromEntries(Object.entries(DEFAULTS).map(read)));
}

/** Change the place without leaving a step for Back. */
export function amend(changes) {
  place = { ...place, ...changes };
  $(`nav a[href^="${VIEW}"]`).href = urlOf(place);
  if (isOnShow()) history.replaceState(null, "", urlOf(place));
}

/** Change the place, so that Back returns to the present one. */
export function push(changes) {
  const url = urlOf({ ...place, ...changes });
  if (isOnShow() && url !== urlOf(place)) history.pushState(null, "", url);
  amend(changes);
}

/** Like `push`, and the browser follows. */
export function go(changes) {
  push(changes);
  dispatchEvent(new CustomEvent("place-changed", { detail: changes }));
}

export function link(changes, attributes, ...content) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // It opens in another tab.
    event.preventDefault();
    go(changes);
  };
  const href = urlOf({ ...place, key: "", ...changes });
  return h("a", { href, onclick, ...attributes }, ...content);
}
