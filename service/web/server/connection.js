// Whether the server is there and accepts the key. While it is down, this keeps trying.

import * as api from "./api.js";
import { getKey, setKey } from "./key.js";
import { ApiError } from "./request.js";

const RETRY_MS = 2000;

/**
 * `state` is "connecting"; "up", with the `listing` of /models; "down", with the `error`; or
 * "locked", with `refused` if a key was sent and was wrong.
 */
export let status = { state: "connecting" };

let changed;
let checking = null;
let retry;

export const isUp = () => status.state === "up";

export function connect(onChange) {
  changed = onChange;
  check();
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
    if (error.passing) await check();
    return isUp() && !signal?.aborted ? { error } : null;
  }
}

function check() {
  checking ??= probe().finally(() => (checking = null));
  return checking;
}

async function probe() {
  clearTimeout(retry);
  let listing;
  try {
    listing = await api.models();
  } catch (error) {
    if (error.status === 401) return lock(error) || probe();
    retry = setTimeout(check, RETRY_MS);
    return report({ state: "down", error });
  }
  report({ state: "up", listing });
}

/** Returns false if the key has changed since the request, as the refusal is then out of date. */
function lock(refusal) {
  if (refusal.key !== getKey()) return false;
  setKey("");
  report({ state: "locked", refused: refusal.key !== "" });
  return true;
}

function report(next) {
  status = next;
  changed(status);
}
