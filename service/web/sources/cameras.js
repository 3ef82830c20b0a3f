import { loadPicture, releasePicture } from "../lib/files.js";
import { KINDS, Regions } from "../lib/regions.js";
import { nextPaint, sleep } from "../lib/time.js";
import { labelsOf } from "../panels/settings.js";
import * as api from "../server/api.js";
import { attempt, isUp, whyWaiting } from "../server/connection.js";
import { Feed } from "./feed.js";
import { Source } from "./source.js";

const POLL_MS = 1500;
const THUMBNAIL_WIDTH = 208;
const THUMBNAILS_A_POLL = 4; // so that 64 cameras cost the server no more than four
const NO_CAMERAS =
  "This server has no cameras. Start it with: yoloserve serve --camera door=rtsp://HOST/stream";

/** The server's cameras: the state of each, and a live view of the chosen one. */
export class Cameras extends Source {
  #cameras = null; // each has its `status` from /cameras, its `regions` and its `thumbnail`
  #chosen = null;
  #feed = null;
  #error = null;
  #closer = new AbortController();

  constructor(changed) {
    super(changed);
    this.#poll();
  }

  get scene() {
    const scene = { name: "Cameras", error: this.#error, hidesSettings: true };
    if (!this.#chosen) {
      const placeholder = this.#cameras ? NO_CAMERAS : whyWaiting();
      return { ...scene, placeholder, hint: "No camera.", request: { route: "cameras" } };
    }
    const { status, regions } = this.#chosen;
    const { name } = status;
    const isLive = status.state === "live" && isUp();
    const found = isLive ? this.#feed.frame : null;
    return {
      ...scene,
      name,
      view: this.#feed.view,
      frozen: !isLive,
      placeholder: "No picture yet.",
      note: isUp() && summary(status),
      warning: isLive && status.warning,
      hint: !isLive && "The camera is not live.",
      found,
      live: true,
      error: this.#error ?? this.#feed.error ?? (status.error && new Error(status.error)),
      reply: found,
      request: { route: api.cameraRoute(name, "events") },
      gallery: { items: this.#cameras, chosen: this.#chosen, describe },
      regions,
      options: { model: status.model, ...status.options },
      labels: labelsOf(status.model),
      camera: name,
      counts: { now: found ?? status, events: this.#feed.events },
    };
  }

  choose(camera) {
    if (camera === this.#chosen) return;
    this.#feed?.close();
    this.#chosen = camera;
    this.#feed = camera && new Feed(camera.status.name, camera.status.frames > 0, this.changed);
  }

  close() {
    this.#closer.abort();
    this.#setCameras([]);
  }

  async #poll() {
    const { signal } = this.#closer;
    while (!signal.aborted) {
      if (isUp()) {
        await this.#refresh(signal);
        await sleep(POLL_MS);
      }
      await nextPaint();
    }
  }

  async #refresh(signal) {
    const outcome = await attempt(() => api.cameras(signal), signal);
    if (!outcome || signal.aborted) return;
    this.#error = outcome.error;
    if (outcome.result) this.#setCameras(outcome.result.cameras);
    this.changed();
    if (outcome.result) await this.#refreshThumbnails(signal);
  }

  #setCameras(statuses) {
    const known = new Map(this.#cameras?.map((camera) => [camera.status.name, camera]));
    this.#cameras = statuses.map((status) => withStatus(known.get(status.name), status));
    for (const camera of known.values()) {
      if (!this.#cameras.includes(camera)) releasePicture(camera.thumbnail);
    }
    if (!this.#cameras.includes(this.#chosen)) this.choose(this.#cameras[0] ?? null);
  }

  async #refreshThumbnails(signal) {
    const live = this.#cameras.filter(({ status }) => status.state === "live");
    live.sort((one, other) => one.refreshed - other.refreshed);
    for (const camera of live.slice(0, THUMBNAILS_A_POLL)) {
      const { name } = camera.status;
      camera.refreshed = performance.now();
      const outcome = await attempt(() => api.preview(name, THUMBNAIL_WIDTH, signal), signal);
      const thumbnail = outcome?.result && (await loadPicture(outcome.result.jpeg));
      if (!thumbnail || signal.aborted) return releasePicture(thumbnail);
      releasePicture(camera.thumbnail);
      camera.thumbnail = thumbnail;
      this.changed();
    }
  }
}

/** The user's drawing starts from the server's regions, and again if those change. */
function withStatus(camera = { regions: new Regions(), refreshed: 0 }, status) {
  if (status.width && setting(status) !== setting(camera.status)) {
    camera.regions = new Regions();
    camera.regions.resize(status);
    for (const [kind, { anchor }] of Object.entries(KINDS)) {
      for (const [name, numbers] of Object.entries(status[`${kind}s`])) {
        const points = numbers.flatMap((x, at) => (at % 2 ? [] : [[x, numbers[at + 1]]]));
        camera.regions.add(kind, points, { name, ...(anchor && status.counting[name]) });
      }
    }
  }
  return Object.assign(camera, { status });
}

function setting({ width, lines, zones, masks, privacy_masks, counting } = {}) {
  return JSON.stringify([width, lines, zones, masks, privacy_masks, counting]);
}

function summary({ state, model, fps, frames, dropped }) {
  const rate = state === "live" ? `${fps.toFixed(1)} frames a second` : state;
  if (!frames) return `${model} · ${rate}`;
  const [lost, all] = [dropped, frames + dropped].map((count) => count.toLocaleString());
  return `${model} · ${rate} · ${lost} of ${all} frames dropped`;
}

function describe({ status, thumbnail, regions }) {
  const { name, state, warning } = status;
  const badge = state === "live" && warning ? "few frames" : state;
  return { name, thumbnail: thumbnail?.url, regions, badge, bad: state === "down" };
}
