import * as settings from "../panels/settings.js";
import { attempt, isUp } from "../server/connection.js";
import { ApiError } from "../server/request.js";
import { Source } from "./source.js";

// A request that is out of date gets this long to finish, so boxes follow a slider as it moves.
const GRACE_MS = 700;

const isStale = (picture) => picture.isStale;

/** Image files. They are sent one at a time, the one on show first. */
export class Pictures extends Source {
  #pictures;
  #chosen;
  #request = null; // in flight: its settings' `stamp`, and its `controller`

  constructor(changed, pictures) {
    super(changed);
    this.#pictures = pictures;
    this.#chosen = this.#pictures[0];
  }

  get scene() {
    const waiting = isUp() ? this.#pictures.filter(isStale).length : 0;
    const scene = this.#chosen.scene;
    scene.sizes = this.#pictures.map(({ size }) => size);
    if (waiting) scene.busy = waiting > 1 ? `Detecting, ${waiting} to go…` : "Detecting…";
    if (isStale(this.#chosen)) scene.error = null;
    return scene;
  }

  async update() {
    if (this.#request) {
      const { stamp, controller } = this.#request;
      if (stamp !== settings.stamp()) setTimeout(() => controller.abort(), GRACE_MS);
      return;
    }
    while (isUp() && this.#next()) await this.#detect(this.#next());
  }

  choose(picture) {
    this.#chosen = picture;
  }

  cancel() {
    const error = new ApiError("Cancelled.");
    for (const one of this.#pictures.filter(isStale)) one.settle(settings.stamp(), { error });
    this.#request?.controller.abort();
  }

  retry() {
    for (const picture of this.#pictures) if (picture.error?.passing) picture.settle(null, {});
  }

  close() {
    for (const picture of this.#pictures.splice(0)) picture.close();
    this.#request?.controller.abort();
  }

  #next() {
    const stale = this.#pictures.filter(isStale);
    return stale.includes(this.#chosen) ? this.#chosen : stale[0];
  }

  async #detect(picture) {
    const [query, stamp, controller] = [settings.query(), settings.stamp(), new AbortController()];
    const { signal } = controller;
    this.#request = { stamp, controller };
    try {
      await picture.preview();
      this.changed();
      const outcome = await attempt(() => picture.detect(query, signal), signal);
      if (outcome) picture.settle(stamp, outcome);
    } finally {
      this.#request = null;
      this.changed();
    }
  }
}

export function describePicture({ file, view, result, error, isStale }) {
  const found = result && `${result.image.detections.length}${result.image.truncated ? "+" : ""}`;
  const badge = isStale ? "…" : error ? "failed" : `${found} found`;
  return { name: file.name, thumbnail: view?.url, badge, bad: Boolean(error) && !isStale };
}
