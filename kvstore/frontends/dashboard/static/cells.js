// What the tables of locks, leases, queues and transactions have in common.

import { field, toEscaped } from "./bytes.js";
import { code, h, quiet } from "./dom.js";

/** Text of any length, cut to a few lines. The tooltip has all of it. */
export const clamped = (text, content = text) =>
  h("span", { class: "clamped", title: text }, content);

export const spelled = (bytes) => clamped(toEscaped(bytes), code(toEscaped(bytes)));
export const nameOf = (row, name) => spelled(field(row, name));

/** The name of the access token that something belongs to, or its id if it has no name now. */
export const ownerOf = ({ by, token_id }) => by ?? token_id;
export const tokenCell = (row) => (ownerOf(row) ? clamped(ownerOf(row)) : quiet("none"));

/** For a sentence: who something belongs to, if that is known. */
export const ofOwner = (row) => (ownerOf(row) ? ` of the token “${ownerOf(row)}”` : "");
