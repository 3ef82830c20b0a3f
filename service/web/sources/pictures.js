import * as settings from "../panels/settings.js";
import { attempt, isUp } from "../server/connection.js";
import { ApiError } from "../server/request.js";
import { Source } from "./source.js";

// A request that is out of date gets this long to finish, so boxes follow a slider as it moves.
const GRACE_MS = 700;

const isStale = (picture) => picture.query !== settings.query();

/** Image files. They are sent one at a time, the one on show first. */
export class Pictures extends Source {
  #pictures;
  #chosen;
  #request = null; // in flight: its `query`, and its `controller`

  constructor(changed, pictures) {
    super(changed);
    this.#pictures = pictures;
    this.#chosen = this.#pictures[0];
  }

  get scene() {
    const waiting = isUp() ? this.#pictures.filter(isStale).length : 0;
    const scene = this.#chosen.scene;
    if (waiting) scene.busy = waiting > 1 ? `Detecting, ${waiting} to go…` : "Detecting…";
    if (isStale(this.#chosen)) scene.error = null;
    return scene;
  }

  async update() {
    if (this.#request) {
      const { query, controller } = this.#request;
      if (query !== settings.query()) setTimeout(() => controller.abort(), GRACE_MS);
      return;
    }
    while (isUp() && this.#next()) await this.#detect(this.#next());
  }

  choose(picture) {
    this.#chosen = picture;
  }

  cancel() {
    const error = new ApiError("Cancelled.");
    for (const one of this.#pictures.filter(isStale)) one.settle(settings.query(), { error });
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
    const [query, controller] = [settings.query(), new AbortController()];
    const { signal } = controller;
    this.#request = { query, controller };
    try {
      await picture.preview();
      this.changed();
      const outcome = await attempt(() => picture.detect(query, signal), signal);
      if (outcome) picture.settle(query, outcome);
    } finally {
      this.#request = null;
      this.changed();
    }
  }
}

export function describePicture({ file, view, result, error }) {
  const found = result && `${result.image.detections.length}${result.image.truncated ? "+" : ""}`;
  const badge = error ? "failed" : result ? `${found} found` : "…";
  return { name: file.name, thumbnail: view?.url, badge, bad: Boolean(error) };
}
