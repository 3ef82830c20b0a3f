import { loadPicture, releasePicture } from "../lib/files.js";
import { nextPaint, sleep } from "../lib/time.js";
import * as api from "../server/api.js";
import { attempt, isUp } from "../server/connection.js";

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
  events = [];
  error = null;
  #frames = []; // the latest results
  #shown = null; // the frame number of `view`
  #wantsPicture;
  #closer = new AbortController();

  /** A camera that is down may still have its last picture. */
  constructor(name, hasPicture, changed) {
    Object.assign(this, { name, changed });
    this.#wantsPicture = hasPicture;
    this.#repeat(RECONNECT_MS, (signal) => this.#listen(signal));
    this.#repeat(PICTURE_MS, (signal) => this.#wantsPicture && this.#look(signal));
  }

  /** The result for the picture on show or, until that comes, for the one before. */
  get frame() {
    return this.#frames.findLast(({ frame }) => frame <= this.#shown);
  }

  close() {
    this.#closer.abort();
    releasePicture(this.view);
  }

  async #repeat(milliseconds, work) {
    const { signal } = this.#closer;
    while (!signal.aborted) {
      if (isUp()) await work(signal);
      await sleep(milliseconds);
      await nextPaint();
    }
  }

  async #listen(signal) {
    const outcome = await attempt(async () => {
      for await (const frame of api.cameraFrames(this.name, signal)) {
        if (document.hidden) return;
        this.#take(frame);
      }
    }, signal);
    this.error = outcome?.error;
    if (this.error) this.changed();
  }

  #take(frame) {
    this.error = null;
    this.#frames = [...this.#frames, frame].slice(-KEPT_FRAMES);
    this.events = [...this.events, ...frame.events].slice(-KEPT_EVENTS);
    if (frame.frame === this.#shown) this.changed();
    else this.#wantsPicture = true;
  }

  /** A picture that fails is passed over: the next result asks for another. */
  async #look(signal) {
    this.#wantsPicture = false;
    const outcome = await attempt(() => api.preview(this.name, PICTURE_WIDTH, signal), signal);
    const view = outcome?.result && (await loadPicture(outcome.result.jpeg));
    if (!view || signal.aborted) return releasePicture(view);
    releasePicture(this.view);
    this.view = view;
    this.#shown = outcome.result.frame;
    this.changed();
  }
}
