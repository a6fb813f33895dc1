// The access token: asked for when the node wants one, and kept until the tab closes.

import { ask } from "./dialogs.js";
import { $ } from "./dom.js";

const NAME = "kvstore-token";
const WELCOME = "This cluster needs a token. It is kept in this tab only, until you close it.";
const control = $("#token-button");
let awaited = false;

export const current = () => sessionStorage.getItem(NAME);

/** While this is true, a request would only be refused again. */
export const isAwaited = () => awaited;

export function refused(sent, reason) {
  if (awaited || sent !== current()) return;
  awaited = true;
  sessionStorage.removeItem(NAME);
  label();
  dispatchEvent(new Event("signed-out")); // Each view drops what the token could see.
  signIn(sent ? `That token was refused. ${reason}` : WELCOME);
}

async function signIn(text) {
  $("#sign-in-text").textContent = text;
  if (await ask($("#sign-in"))) {
    sessionStorage.setItem(NAME, $("#token").value.trim());
    awaited = false;
    label();
    dispatchEvent(new Event("signed-in"));
  }
  $("#token").value = "";
}

function signOut() {
  sessionStorage.removeItem(NAME);
  location.reload(); // So that nothing that the token could see stays on the page.
}

function label() {
  control.hidden = !awaited && !current();
  control.textContent = current() ? "Sign out" : "Sign in";
}

control.addEventListener("click", () => (current() ? signOut() : signIn(WELCOME)));
$("#sign-in-cancel").addEventListener("click", () => $("#sign-in").close());
label();
