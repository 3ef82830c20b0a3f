import * as api from "../server/api.js";
import { attemptOnce } from "../server/connection.js";
import { Poll } from "../server/poll.js";
import { Camera, settingsOf } from "./camera.js";
import { draftOf } from "./draft.js";

const POLL_MS = 1500;

/** The server's cameras, and the requests that change them. */
export class Roster {
  cameras = null; // until the server has answered
  #poll;
  #listing = null;

  constructor(changed) {
    this.#poll = new Poll(POLL_MS, api.cameras, () => {
      if (this.#poll.result !== this.#listing) this.#take(this.#poll.result);
      changed();
    });
  }

  /** Whether what it says of the cameras is true now. */
  get isCurrent() {
    return this.#poll.isCurrent;
  }

  get error() {
    return this.#poll.error;
  }

  /** Whether this tab may change cameras: "granted", "needed" for another key, or "off". */
  get admin() {
    return this.#listing?.admin;
  }

  get store() {
    return this.isCurrent ? this.#listing.store : null;
  }

  find(name) {
    return this.cameras?.find((camera) => camera.name === name);
  }

  refresh() {
    this.#poll.restart();
  }

  /** The same request changes a camera, so this first makes sure that the name is free. */
  async add(name, settings) {
    const { cameras } = await attemptOnce(() => api.cameras());
    if (cameras.some((camera) => camera.name === name)) {
      throw new Error(`There is a camera called ${name} already. Choose another name.`);
    }
    const status = await attemptOnce(() => api.putCamera(name, settings));
    draftOf(name).discard(); // of an earlier camera by that name
    this.#setCameras([...cameras, status]);
    this.refresh();
  }

  save({ name, draft }) {
    return draft.save(async (settings) => {
      const status = await attemptOnce(() => api.putCamera(name, settings));
      this.refresh();
      return settingsOf(status);
    });
  }

  async remove(camera) {
    await attemptOnce(() => api.deleteCamera(camera.name));
    camera.draft.discard();
    this.#setCameras(this.cameras.filter((one) => one !== camera).map(({ status }) => status));
    this.refresh();
  }

  close() {
    this.#poll.close();
    this.#setCameras([]);
  }

  #take(listing) {
    this.#listing = listing;
    this.#setCameras(listing.cameras);
  }

  #setCameras(statuses) {
    const cameras = statuses.map(({ name }) => this.find(name) ?? new Camera(name));
    cameras.forEach((camera, at) => camera.setStatus(statuses[at]));
    for (const camera of this.cameras ?? []) if (!cameras.includes(camera)) camera.close();
    this.cameras = cameras;
  }
}
