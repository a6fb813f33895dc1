// The backup button. A plain link could carry no token, and would not say why it failed.

import { Failure, request } from "./api.js";
import { $, code, h, notify, oneAtATime } from "./dom.js";
import { size } from "./format.js";
import { notifyWithButton } from "./notices.js";

const KEEP_MS = 60_000; // For the browser to start saving it.
const [control, notice] = [$("#backup"), $("#backup-notice")];

/** Rejects if the stream breaks, so that part of a backup is never saved. */
function collect(reply) {
  let received = 0;
  const transform = (piece, stream) => {
    control.textContent = size((received += piece.length));
    stream.enqueue(piece);
  };
  return new Response(reply.body.pipeThrough(new TransformStream({ transform }))).blob();
}

function report(...content) {
  const dismiss = () => {
    notify(notice);
    control.focus();
  };
  notifyWithButton(notice, ["Dismiss", dismiss], ...content);
}

async function backUp() {
  const canceller = new AbortController();
  const { signal } = canceller;
  notifyWithButton(notice, ["Cancel", () => canceller.abort()], "accent", "Taking a backup…");
  try {
    // A backup would wait a minute for a majority. This says at once that there is none.
    await request("health", { signal });
    const file = await request("v1/backup", { read: collect, patienceMs: 0, signal });
    const name = `kvstore-${new Date().toISOString().replace(/[-:]|\.\d+/g, "")}.backup`;
    const href = URL.createObjectURL(file);
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEEP_MS);
    const check = code(`kvstore verify ${name}`);
    report("good", `Downloaded a backup of ${size(file.size)}.`, "To check it: ", check);
  } catch (error) {
    if (signal.aborted) return report("plain", "The backup was cancelled.", "No file was saved.");
    if (!(error instanceof Failure)) throw error;
    const cause = error.status === 401 ? "Sign in first." : "The download did not finish.";
    report("bad", "No backup was saved.", error.message || cause);
  } finally {
    control.textContent = "Back up";
  }
}

control.addEventListener("click", oneAtATime(backUp));
