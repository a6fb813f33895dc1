// Previous and next, over a list that can only be read forwards.

import { button, h, quiet } from "./dom.js";

export class Pager {
  #starts = [undefined]; // Of each page up to the one on show.
  #next;
  #foot;
  #number = quiet("");
  #back;
  #forward;

  constructor(foot, load, [back, forward] = ["Previous", "Next"]) {
    const turn = (change) => (event) => {
      if (event.currentTarget.getAttribute("aria-disabled") === "true") return;
      change();
      this.offer(undefined);
      load();
    };
    this.#foot = foot;
    this.#back = button(
      back,
      turn(() => this.#starts.pop()),
    );
    this.#forward = button(
      forward,
      turn(() => this.#starts.push(this.#next)),
    );
    foot.append(this.#number, h("div", { class: "actions" }, this.#back, this.#forward));
    this.reset();
  }

  get start() {
    return this.#starts.at(-1);
  }

  reset() {
    this.#starts = [undefined];
    this.offer(undefined);
    this.#foot.hidden = true;
  }

  /** Go back from a page that has become empty. Returns false on the first page. */
  retreat() {
    if (this.#starts.length === 1) return false;
    this.#starts.pop();
    return true;
  }

  /** Say where the next page starts, if there is one. */
  offer(next) {
    const first = this.#starts.length === 1;
    this.#next = next;
    this.#number.textContent = `Page ${this.#starts.length}`;
    this.#back.setAttribute("aria-disabled", first);
    this.#forward.setAttribute("aria-disabled", !next);
    this.#foot.hidden = first && !next && !this.#foot.contains(document.activeElement);
  }
}

/** Runs `load`, then `show` or `fail`, unless a later call has overtaken it. */
export function latestOnly(load, show, fail) {
  let calls = 0;
  return async (...input) => {
    const call = ++calls;
    await load(...input).then(
      (result) => call === calls && show(result, ...input),
      (error) => call === calls && fail(error, ...input),
    );
  };
}
