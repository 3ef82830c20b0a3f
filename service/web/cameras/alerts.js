import { loadPicture, releasePicture } from "../lib/files.js";
import { sleep } from "../lib/time.js";
import * as api from "../server/api.js";
import { attempt } from "../server/connection.js";
import { Poll, repeat } from "../server/poll.js";

const POLL_MS = 3000;
const PICTURE_MS = 50;
const [FIRST, MORE] = [5, 20];

/** The latest alerts of one camera, or with no name of all, and their pictures. */
export class Alerts {
  #wanted = FIRST;
  #pictures = new Map(); // by id; null for one that the server no longer has
  #poll;
  #closer = new AbortController();

  constructor(camera, changed) {
    Object.assign(this, { camera, changed });
    // The one more tells whether there are older ones.
    this.#poll = new Poll(
      POLL_MS,
      (signal) => api.alerts(camera, this.#wanted + 1, signal),
      changed,
    );
    repeat(PICTURE_MS, this.#closer.signal, (signal) => this.#fetchPicture(signal));
  }

  /** Newest first, or null until the server has answered. */
  get items() {
    const alerts = this.#poll.result?.slice(0, this.#wanted);
    return alerts?.map((alert) => ({ ...alert, view: this.#pictures.get(alert.id) })) ?? null;
  }

  get hasOlder() {
    return this.#poll.result?.length > this.#wanted;
  }

  get isCurrent() {
    return this.#poll.isCurrent;
  }

  get error() {
    return this.#poll.error;
  }

  showOlder() {
    this.#wanted += MORE;
    this.#poll.restart();
  }

  close() {
    this.#poll.close();
    this.#closer.abort();
    this.#pictures.forEach(releasePicture);
  }

  /** An image element cannot send the key. */
  async #fetchPicture(signal) {
    const items = this.items ?? [];
    for (const [id, view] of this.#pictures) {
      if (items.some((alert) => alert.id === id)) continue;
      releasePicture(view);
      this.#pictures.delete(id);
    }
    const alert = items.find(({ picture, view }) => picture && view === undefined);
    if (!alert || !this.isCurrent) return;
    const outcome = await attempt(() => api.alertPicture(alert.id, signal), signal);
    if (!outcome || (outcome.error && outcome.error.status !== 404)) return sleep(POLL_MS);
    const view = outcome.result ? await loadPicture(outcome.result) : null;
    if (signal.aborted) return releasePicture(view);
    this.#pictures.set(alert.id, view);
    this.changed();
  }
}
