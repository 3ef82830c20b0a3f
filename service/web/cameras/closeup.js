import { moment } from "../lib/time.js";
import { labelsOf } from "../panels/settings.js";
import * as api from "../server/api.js";
import { repeat } from "../server/poll.js";
import { Alerts } from "./alerts.js";
import { Feed } from "./feed.js";
import { History } from "./history.js";

const TODAY_MS = 1000;
const WITHHELD = "No picture until the store is back, as it may have privacy masks";

/** One camera: its live picture, with its history and alerts or with its settings. */
export class Closeup {
  #tab;
  #feed;
  #alerts;
  #history;
  #closer = new AbortController();

  constructor(roster, camera, changed) {
    Object.assign(this, { roster, camera });
    this.#feed = new Feed(camera.name, camera.status.frames > 0, changed);
    this.#alerts = new Alerts(camera.name, changed);
    this.#history = new History(camera, changed);
    repeat(TODAY_MS, this.#closer.signal, (signal) => camera.refreshToday(signal).then(changed));
  }

  get scene() {
    const { camera, roster } = this;
    const { name, status, draft, today } = camera;
    const { view, events, error } = this.#feed;
    const isLive = roster.isCurrent && status.state === "live";
    const found = isLive ? this.#feed.frame : null;
    const isSetup = this.#tab === "setup";
    const noPicture = isLive && roster.store?.state === "away" ? WITHHELD : "No picture yet";
    return {
      layout: this.#tab,
      name,
      camera,
      view: view ?? draft.size, // so that the drawing shows without a picture too
      frozen: !found,
      stamp: view ? `${found ? "Picture" : "Last picture"}: ${moment(view.time)}` : noPicture,
      placeholder: "No picture yet.",
      note: roster.isCurrent && summary(status),
      warning: roster.isCurrent && (status.error ?? status.warning),
      hint: !isLive && (roster.isCurrent ? "The camera is not live." : "Not known at present."),
      found,
      live: true,
      error,
      reply: found,
      request: { route: api.cameraRoute(name, "events") },
      regions: draft,
      isReadOnly: !isSetup,
      options: draft.options,
      labels: labelsOf(draft.options.model),
      counts: roster.isCurrent
        ? { now: found ?? camera.counts, today, events, isBlind: !isLive }
        : {},
      history: isSetup ? null : this.#history,
      alerts: isSetup ? null : this.#alerts,
    };
  }

  update({ tab, choices }) {
    this.#tab = tab;
    this.#history.choose(choices);
    this.camera.draft.keep();
  }

  close() {
    this.#closer.abort();
    for (const part of [this.#feed, this.#alerts, this.#history]) part.close();
  }
}

function summary({ state, model, fps, frames, dropped }) {
  const rate = state === "live" ? `${fps.toFixed(1)} frames a second` : state;
  if (!frames) return `${model} · ${rate}`;
  const [lost, all] = [dropped, frames + dropped].map((count) => count.toLocaleString());
  return `${model} · ${rate} · ${lost} of ${all} frames dropped`;
}
