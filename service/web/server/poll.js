// Requests that are made again and again. They rest while the server is away or the tab hidden.

import { nextPaint, sleep } from "../lib/time.js";
import { attempt, isUp } from "./connection.js";

const LATE_MS = 6000; // a server that hangs, or a network that is cut, gives no error for long

export async function repeat(milliseconds, signal, work) {
  while (!signal.aborted) {
    if (isUp()) {
      await work(signal);
      await sleep(milliseconds);
    }
    await nextPaint();
  }
}

/** The latest `result` of `ask`. It stays after an `error`, but is then no longer current. */
export class Poll {
  result = null;
  error = null;
  #isFresh = false;
  #expiry = null;
  #closer = null;

  constructor(milliseconds, ask, changed) {
    Object.assign(this, { milliseconds, ask, changed });
    this.restart();
  }

  get isCurrent() {
    return this.#isFresh && isUp();
  }

  /** Asks now, and drops an answer that is on its way. */
  restart() {
    this.#closer?.abort();
    this.#closer = new AbortController();
    repeat(this.milliseconds, this.#closer.signal, (signal) => this.#refresh(signal));
  }

  close() {
    this.#closer.abort();
    clearTimeout(this.#expiry);
  }

  async #refresh(signal) {
    const outcome = await attempt(() => this.ask(signal), signal);
    if (signal.aborted) return;
    this.result = outcome?.result ?? this.result;
    this.error = outcome?.error;
    clearTimeout(this.#expiry);
    this.#expiry = setTimeout(() => this.#setFresh(false), this.milliseconds + LATE_MS);
    this.#setFresh(Boolean(outcome?.result));
  }

  #setFresh(isFresh) {
    this.#isFresh = isFresh;
    this.changed();
  }
}
