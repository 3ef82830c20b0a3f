import { whyWaiting } from "../server/connection.js";
import { repeat } from "../server/poll.js";
import { Alerts } from "./alerts.js";

const THUMBNAIL_WIDTH = 480;
const EACH_MS = 2000;
const TURN_MS = 100; // so that a hundred cameras cost the server no more than one live view

/** All cameras at a glance. */
export class Overview {
  #alerts;
  #closer = new AbortController();

  constructor(roster, changed) {
    Object.assign(this, { roster, changed });
    this.#alerts = new Alerts(null, changed);
    repeat(TURN_MS, this.#closer.signal, (signal) => this.#refreshOldest(signal));
  }

  get scene() {
    return {
      layout: "overview",
      name: "Cameras",
      placeholder: whyWaiting(),
      alerts: this.#alerts,
      request: { route: "cameras" },
    };
  }

  update() {}

  close() {
    this.#closer.abort();
    this.#alerts.close();
  }

  async #refreshOldest(signal) {
    const [camera] =
      this.roster.cameras?.toSorted((one, other) => one.refreshed - other.refreshed) ?? [];
    if (!camera || Date.now() - camera.refreshed < EACH_MS) return;
    camera.refreshed = Date.now();
    await Promise.all([
      camera.refreshThumbnail(THUMBNAIL_WIDTH, signal),
      camera.refreshToday(signal),
    ]);
    this.changed();
  }
}
