import { stem } from "../lib/files.js";
import { sleep } from "../lib/time.js";
import { shellWord } from "../panels/curl.js";
import * as settings from "../panels/settings.js";
import * as api from "../server/api.js";
import { attempt, isUp, whyWaiting } from "../server/connection.js";
import { ApiError } from "../server/request.js";
import { Player } from "./player.js";
import { Source } from "./source.js";

const SETTLE_MS = 300; // or each step of a slider would upload the file again
// Browsers know a file's type by its name, and not for all of these.
const EXTENSIONS = /\.(avi|flv|h26[45]|hevc|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|ts|webm|wmv)$/i;

export const isVideo = (file) => file.type.startsWith("video/") || EXTENSIONS.test(file.name);

/** A video file. It is tracked again, from its start, when a setting or a region changes. */
export class Clip extends Source {
  #regions;
  #stamp = null; // of the settings that the player's frames answer
  #isToRepeat = false;
  #request = null; // the controller of the one in flight
  #error = null;
  #partial = null; // why the frames stop before the file does
  #events = []; // each with the number of its `frame`

  constructor(changed, { file, origin, regions }) {
    super(changed);
    this.#regions = regions;
    Object.assign(this, { file, origin, player: new Player(file, changed) });
  }

  get scene() {
    const { file, origin, player } = this;
    const { frame, frames, complete } = player;
    const isBlind = player.playable === false && this.#regions.size;
    const progress = frames.length ? `Tracking frame ${frames.length}…` : "Uploading…";
    return {
      name: file.name,
      view: isBlind ? this.#regions.size : player.view,
      placeholder: this.#error ? "No video to show." : whyWaiting(),
      note: isBlind && this.#whyBlind(),
      warning: frame && this.#partial && `Partial: tracking stopped at frame ${frames.length}.`,
      found: frame,
      outdated: frame && this.#isStale(),
      live: true,
      busy: this.#request && progress,
      error: this.#error,
      reply: frame,
      request: { route: "track", query: this.#wantedQuery(), file, origin },
      saves: complete && frame && { json: () => this.#json() },
      player,
      regions: this.#regions,
      options: settings.options(),
      labels: settings.model()?.labels,
      counts: frame && {
        now: frame,
        last: complete && frames.at(-1),
        partial: this.#partial,
        events: this.#events.filter((event) => event.frame <= frame.frame),
      },
    };
  }

  update() {
    if (isUp() && (this.#isToRepeat || this.#isStale())) this.#track(this.#wantedQuery());
  }

  cancel() {
    this.#request?.abort();
    this.#finish(new ApiError("Cancelled."));
  }

  retry() {
    this.#isToRepeat = true;
  }

  close() {
    this.#request?.abort();
    this.player.close();
  }

  #isStale() {
    return this.#stamp !== settings.stamp(this.#regions.options);
  }

  #wantedQuery() {
    return settings.query(this.#regions.options);
  }

  async #track(query) {
    this.#request?.abort();
    const { signal } = (this.#request = new AbortController());
    this.#stamp = settings.stamp(this.#regions.options);
    this.#isToRepeat = false;
    this.#error = this.#partial = null;
    this.#events = [];
    this.player.reset();
    await sleep(SETTLE_MS);
    const outcome = await attempt(() => this.#receive(query, signal), signal);
    if (signal.aborted) return;
    this.#finish(outcome?.error);
    if (!outcome) {
      this.#partial = "The server was lost.";
      this.retry(); // when it is back
    }
    this.update();
    this.changed();
  }

  async #receive(query, signal) {
    for await (const frame of api.track(this.file, query, signal)) {
      this.#regions.resize(this.player.frames[0] ?? frame); // the server goes by the first too
      this.player.frames.push(frame);
      this.#events.push(...frame.events.map((event) => ({ ...event, frame: frame.frame })));
    }
  }

  #finish(error) {
    this.#request = null;
    this.#error = error;
    this.#partial = error?.message;
    this.player.complete = true;
  }

  #whyBlind() {
    const command = `yoloserve track ${shellWord(this.file.name)} --save tracked.mp4`;
    return `This browser cannot play the file, so only its boxes show. For both, run: ${command}`;
  }

  /** A partial one ends in an error, as the server's own reply does. */
  #json() {
    const end = this.#partial ? [{ error: this.#partial, partial: true }] : [];
    const lines = [...this.player.frames, ...end].map((line) => JSON.stringify(line) + "\n");
    const name = `${stem(this.file.name)}${this.#partial ? "-partial" : ""}.jsonl`;
    return new File(lines, name, { type: "application/x-ndjson" });
  }
}
