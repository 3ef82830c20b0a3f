import { releasePicture } from "../lib/files.js";
import * as api from "../server/api.js";
import { attempt } from "../server/connection.js";
import { repeat } from "../server/poll.js";
import { fetchView } from "./camera.js";

const RECONNECT_MS = 1000;
const PICTURE_MS = 80; // between pictures, each of which the server has to encode
const PICTURE_WIDTH = 1280;
const KEPT_FRAMES = 100;
const KEPT_EVENTS = 20;

/**
 * One camera, live. Results and pictures come by separate routes, and are matched by their frame
 * numbers. Both stop while the tab is hidden.
 */
export class Feed {
  view = null;
  events = []; // each with its `time`
  error = null;
  #frames = []; // the latest results
  #wantsPicture;
  #closer = new AbortController();

  /** A camera that is down may still have its last picture. */
  constructor(name, hasPicture, changed) {
    Object.assign(this, { name, changed });
    this.#wantsPicture = hasPicture;
    const { signal } = this.#closer;
    repeat(RECONNECT_MS, signal, () => this.#listen(signal));
    repeat(PICTURE_MS, signal, () => this.#wantsPicture && this.#look(signal));
  }

  /** The result for the picture on show or, until that comes, for the one before. */
  get frame() {
    return this.#frames.findLast(({ frame }) => frame <= this.view?.frame);
  }

  close() {
    this.#closer.abort();
    releasePicture(this.view);
  }

  async #listen(signal) {
    const outcome = await attempt(async () => {
      for await (const frame of api.cameraFrames(this.name, signal)) {
        if (document.hidden) return;
        this.#take(frame);
      }
    }, signal);
    // Others may follow unseen, and a server that has restarted may use their numbers again.
    [this.#frames, this.events] = [[], []];
    this.error = outcome?.error;
    this.changed();
  }

  #take(frame) {
    const events = frame.events.map((event) => ({ ...event, time: frame.time }));
    this.error = null;
    this.#frames = [...this.#frames, frame].slice(-KEPT_FRAMES);
    this.events = [...this.events, ...events].slice(-KEPT_EVENTS);
    if (frame.frame === this.view?.frame) this.changed();
    else this.#wantsPicture = true;
  }

  /** A picture that fails is passed over: the next result asks for another. */
  async #look(signal) {
    this.#wantsPicture = false;
    const view = await fetchView(this.name, PICTURE_WIDTH, signal);
    if (!view) return;
    releasePicture(this.view);
    this.view = view;
    this.changed();
  }
}
