// Whether the server is there and accepts the key. This keeps asking, so that the page
// learns of a new model, and of the server's return.

import { nextPaint, sleep } from "../lib/time.js";
import * as api from "./api.js";
import { getKey, setKey } from "./key.js";
import { ApiError } from "./request.js";

const POLL_MS = 2000;

/**
 * `state` is "connecting"; "up", with the `listing` of /models; "down", with the `error`; or
 * "locked", with `refused` if a key was sent and was wrong.
 */
export let status = { state: "connecting" };

let changed;
let checking = null;

export const isUp = () => status.state === "up";

export const whyWaiting = () =>
  status.state === "locked" ? "Waiting for the API key…" : "Waiting for the server…";

export async function connect(onChange) {
  changed = onChange;
  while (true) {
    if (status.state !== "locked") await check();
    await sleep(POLL_MS);
    await nextPaint();
  }
}

export function useKey(key) {
  setKey(key);
  check();
}

/**
 * Resolves to the `result` of `work`, or to its `error`. Resolves to null if it was aborted, or
 * failed only because the server is down or wants a key: such work is to be done again.
 */
export async function attempt(work, signal) {
  try {
    return { result: await work() };
  } catch (error) {
    if (signal?.aborted) return null;
    if (!(error instanceof ApiError)) throw error;
    if (error.status === 401) {
      lock(error);
      return null;
    }
    // A browser reports a stopped server and a refused upload alike. A second request tells which.
    // One that is already on its way may have been answered before the server stopped.
    if (error.passing) await Promise.resolve(checking).then(check);
    return isUp() && !signal?.aborted ? { error } : null;
  }
}

/** For work that must not be done later, unasked. It throws if the server is away. */
export async function attemptOnce(work) {
  const outcome = await attempt(work);
  if (outcome && !outcome.error) return outcome.result;
  const away = status.state === "locked" ? "wants its key" : "cannot be reached";
  throw outcome?.error ?? new ApiError(`The server ${away}.`);
}

function check() {
  checking ??= probe().finally(() => (checking = null));
  return checking;
}

async function probe() {
  const before = status;
  let listing;
  try {
    listing = await api.models();
  } catch (error) {
    if (error.status === 401) return lock(error) || probe();
    return report({ state: "down", error });
  }
  if (status === before) report({ state: "up", listing }); // or a later request has been refused
}

/** Returns false if the key has changed since the request, as the refusal is then out of date. */
function lock(refusal) {
  if (refusal.key !== getKey()) return false;
  setKey("");
  report({ state: "locked", refused: refusal.key !== "" });
  return true;
}

function report(next) {
  const before = status;
  status = next;
  changed(status, before);
}
