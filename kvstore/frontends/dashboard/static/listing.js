// A card that keeps one page of the server's locks, leases or queues up to date.

import { explain, json } from "./api.js";
import { $, empty, update } from "./dom.js";
import { Pager, latestOnly } from "./pager.js";

const PAGE = 25;
const REST = 4; // A search reads every row, so the node then gets this many times as long to rest.

/** `render` makes a page's rows into an element. Returns the function that refreshes the card. */
export function listing({ card, filter, name, query, none, render }) {
  const [body, input] = [$(`${card} .body`), $(filter)];
  let restUntil = 0;

  async function fetchPage() {
    const [began, search] = [performance.now(), input.value.trim()];
    const page = await json(`v1/${name}`, {
      query: { ...query, search, limit: PAGE, cursor: pager.start },
    });
    restUntil = search ? performance.now() + REST * (performance.now() - began) : 0;
    return page;
  }

  function show({ [name]: rows, cursor }) {
    if (!rows.length && pager.retreat()) return load();
    const nothing = input.value.trim() ? "Nothing matches the filter." : none;
    update(body, rows.length ? render(rows) : empty(nothing));
    pager.offer(cursor);
  }

  const load = latestOnly(fetchPage, show, (error) => update(body, explain(error)));
  const pager = new Pager($(`${card} .foot`), load);
  input.addEventListener("input", () => {
    pager.reset();
    load();
  });
  addEventListener("signed-out", load); // It is refused, which empties the card.
  return async () => performance.now() >= restUntil && load();
}
