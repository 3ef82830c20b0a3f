import { Closeup } from "../cameras/closeup.js";
import { Overview } from "../cameras/overview.js";
import { Roster } from "../cameras/roster.js";
import { currentPlace } from "../lib/place.js";
import { Source } from "./source.js";

/** The server's cameras: the one that the address names, or all of them. */
export class Cameras extends Source {
  #roster;
  #shown = null;
  #missing = null; // the name in the address, if there is no such camera

  constructor(changed) {
    super(changed);
    this.#roster = new Roster(() => {
      this.update();
      changed();
    });
  }

  get scene() {
    const [roster, { scene }] = [this.#roster, this.#shown];
    return { ...scene, roster, missing: this.#missing, error: roster.error ?? scene.error };
  }

  update() {
    const place = currentPlace();
    if (!place) return; // the user has just left
    const roster = this.#roster;
    const camera = roster.find(place.camera);
    this.#missing = !camera && roster.isCurrent && place.camera;
    if (!this.#shown || this.#shown.camera !== camera) {
      this.#shown?.close();
      const { changed } = this;
      this.#shown = camera ? new Closeup(roster, camera, changed) : new Overview(roster, changed);
    }
    this.#shown.update(place);
  }

  retry() {
    this.#roster.refresh();
  }

  close() {
    this.#shown.close();
    this.#roster.close();
  }
}
