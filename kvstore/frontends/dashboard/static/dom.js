// Build elements. Strings only ever become text nodes, so no key or value can become markup.

export const $ = (selector) => document.querySelector(selector);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const code = (text) => h("code", {}, text);
export const quiet = (text) => h("span", { class: "quiet" }, text);
export const pill = (tone, text) => h("span", { class: `pill ${tone}` }, text);
export const dot = (tone, ...text) => h("span", { class: `dot ${tone}` }, ...text);
export const empty = (...text) => h("p", { class: "empty" }, ...text);
export const button = (text, onclick, attributes = {}) =>
  h("button", { type: "button", class: "small", onclick, ...attributes }, text);

/** Each column is `[heading, cell of a row, class]`. */
export function table(columns, rows) {
  const heading = ([name, , kind = ""]) => h("th", { scope: "col", class: kind }, name);
  const cells = (row) =>
    columns.map(([name, cell, kind = ""]) =>
      h("td", { "data-heading": name, class: kind }, h("span", {}, cell(row))),
    );
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, columns.map(heading))),
    h(
      "tbody",
      {},
      rows.map((row) => h("tr", {}, cells(row))),
    ),
  );
}

/**
 * Give `parent` these children, touching only what differs, so that a selection or a screen
 * reader's place survives a refresh. Listeners are not compared: use it for what has none.
 */
export function update(parent, ...children) {
  patch(parent, h("div", {}, ...children));
}

function patch(parent, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** Fill a `.notice`. With no headline, it goes away. */
export function notify(element, tone, headline, ...rest) {
  element.className = `notice ${tone ?? ""}`;
  const content = h("div", {}, ...(headline ? [h("strong", {}, headline), " ", ...rest] : []));
  if (content.querySelector("button")) element.replaceChildren(...content.childNodes);
  else patch(element, content);
}

const waits = new WeakMap();

/** Mark `element` as busy until `promise`, and any other that it waits for, has settled. */
export async function whileBusy(element, promise) {
  const count = (change) => {
    waits.set(element, (waits.get(element) ?? 0) + change);
    element.setAttribute("aria-busy", waits.get(element) > 0);
  };
  count(1);
  try {
    return await promise;
  } finally {
    count(-1);
  }
}

/** A listener that ignores events while it runs. Disabling the control would drop the focus. */
export function oneAtATime(action) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    const control = event.submitter ?? event.currentTarget;
    busy = true;
    control.setAttribute("aria-disabled", true);
    try {
      await action();
    } finally {
      busy = false;
      control.removeAttribute("aria-disabled");
    }
  };
}
