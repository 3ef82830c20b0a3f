import { dateText, spanOf } from "../lib/spans.js";
import * as api from "../server/api.js";
import { attemptOnce } from "../server/connection.js";
import { Poll } from "../server/poll.js";

const POLL_MS = 5000;

/** A camera's stored counts, for the span of time that the user has chosen. */
export class History {
  span = null;
  choices = {}; // as the address has them
  #poll = null;

  constructor(camera, changed) {
    Object.assign(this, { camera, changed });
  }

  get periods() {
    return this.#poll.result;
  }

  get error() {
    return this.#poll.error;
  }

  get isCurrent() {
    return this.#poll.isCurrent;
  }

  /** With no date among the choices, it moves on at midnight. */
  choose(choices) {
    const [before, span] = [this.span, spanOf(choices)];
    Object.assign(this, { span, choices });
    if (span.name === before?.name && +span.from === +before.from) return;
    this.close();
    const ask = (signal) => api.counts(this.camera.name, span, signal);
    this.#poll = new Poll(POLL_MS, ask, this.changed);
  }

  async csv() {
    const { camera, span } = this;
    const text = await attemptOnce(() => api.countsCsv(camera.name, span));
    const days = new Set([span.from, new Date(span.to - 1)].map(dateText));
    return new File([text], `${camera.name}-${[...days].join("-to-")}.csv`, { type: "text/csv" });
  }

  close() {
    this.#poll?.close();
  }
}
