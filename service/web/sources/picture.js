import { loadPicture, releasePicture, stem } from "../lib/files.js";
import * as settings from "../panels/settings.js";
import * as api from "../server/api.js";
import { whyWaiting } from "../server/connection.js";

/** A file, a view of it that the browser can show, and the server's latest answer. */
export class Picture {
  view = null;
  size = null; // of the file's picture, which the view may have scaled down
  stamp = null; // of the settings that `result` or `error` answers
  result = null;
  error = null;
  #converted = false;
  #closed = false;

  /** `origin` is "disk", "sample", or "memory" if the user may have no such file. */
  constructor(file, origin) {
    Object.assign(this, { file, origin });
  }

  get isStale() {
    return this.stamp !== settings.stamp();
  }

  get scene() {
    const { file, origin, result } = this;
    return {
      name: file.name,
      view: this.view,
      placeholder: this.error ? "No picture to show." : whyWaiting(),
      found: result?.image,
      outdated: result && this.isStale,
      error: this.error,
      timing: result?.timing,
      reply: result?.reply,
      request: { route: "detect", query: settings.query(), file, origin },
      saves: result && { picture: (signal) => this.#boxed(signal), json: () => this.#json() },
    };
  }

  /** Shows the browser's own reading of the file, until the server has answered. */
  async preview() {
    if (!this.view && !this.stamp) this.#show(await loadPicture(this.file));
    this.size ??= this.view;
  }

  async detect(query, signal) {
    // Its size decides which tiles suit it, and the browser may not know its format.
    if (!this.size && settings.isTiled()) this.size = await api.measure(this.file, signal);
    const result = await api.detect(this.file, query, signal);
    this.size = result.image;
    if (!this.#converted && !(await this.#looksAsOnServer(result.image))) {
      this.#show(await loadPicture(await api.convert(this.file, signal)));
      this.#converted = true;
    }
    return result;
  }

  settle(stamp, { result = null, error = null }) {
    Object.assign(this, { stamp, result, error });
  }

  close() {
    this.#closed = true;
    this.#show(null);
  }

  /**
   * Browsers blend alpha, play animations, lack some formats and ignore the orientation of others.
   * Only a JPEG is safe, and its first bytes tell it, as its name may be wrong.
   */
  async #looksAsOnServer({ width, height }) {
    const [first, second] = new Uint8Array(await this.file.slice(0, 2).arrayBuffer());
    const isJpeg = first === 0xff && second === 0xd8;
    return isJpeg && this.view?.width === width && this.view?.height === height;
  }

  #show(view) {
    releasePicture(this.view);
    this.view = view;
    if (view && this.#closed) this.#show(null);
  }

  async #boxed(signal) {
    const jpeg = await api.draw(this.file, this.result.query, signal);
    return new File([jpeg], `${stem(this.file.name)}-boxes.jpg`, { type: jpeg.type });
  }

  #json() {
    const text = JSON.stringify(this.result.reply, null, 2) + "\n";
    return new File([text], `${stem(this.file.name)}.json`, { type: "application/json" });
  }
}
