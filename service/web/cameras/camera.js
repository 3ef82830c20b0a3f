import { loadPicture, releasePicture } from "../lib/files.js";
import { spanOf } from "../lib/spans.js";
import * as api from "../server/api.js";
import { attempt } from "../server/connection.js";
import { draftOf } from "./draft.js";

/** One of the server's cameras. */
export class Camera {
  status = null; // from /cameras
  thumbnail = null;
  refreshed = 0; // when the thumbnail and today's counts were last asked for
  #today = null;

  constructor(name) {
    Object.assign(this, { name, draft: draftOf(name) });
  }

  /** Its counts since midnight as a period, if they are known. */
  get today() {
    return this.#today?.end > Date.now() ? this.#today : null;
  }

  /** As a frame has them. The server has none for a line or zone that it has never watched. */
  get counts() {
    const { lines, zones, counts, counts_by_class } = this.status;
    const known = new Map(Object.entries(counts));
    const of = (regions, none) =>
      Object.keys(regions).map((name) => [name, known.get(name) ?? none]);
    const all = [...of(lines, { in: 0, out: 0 }), ...of(zones, { inside: 0 })];
    return { counts: Object.fromEntries(all), counts_by_class };
  }

  setStatus(status) {
    this.status = status;
    this.draft.follow(settingsOf(status));
  }

  async refreshToday(signal) {
    const outcome = await attempt(
      () => api.counts(this.name, { ...spanOf(), every: "1d" }, signal),
      signal,
    );
    this.#today = outcome?.result?.[0];
  }

  /** One that is down may still have its last picture. */
  async refreshThumbnail(width, signal) {
    const { state, frames } = this.status;
    if (state !== "live" && (this.thumbnail || !frames)) return;
    const view = await fetchView(this.name, width, signal);
    if (!view) return;
    releasePicture(this.thumbnail);
    this.thumbnail = view;
  }

  close() {
    releasePicture(this.thumbnail);
  }
}

/** Points with no size of their own are in pixels of the camera's picture. */
export function settingsOf({ settings, width, height }) {
  return width ? { size: `${width}x${height}`, ...settings } : settings;
}

/** Resolves to a camera's latest picture with its `frame` and `time`, or to null. */
export async function fetchView(name, width, signal) {
  const outcome = await attempt(() => api.preview(name, width, signal), signal);
  const { jpeg, ...facts } = outcome?.result ?? {};
  const view = jpeg && (await loadPicture(jpeg));
  if (view && !signal.aborted) return { ...view, ...facts };
  releasePicture(view);
  return null;
}
