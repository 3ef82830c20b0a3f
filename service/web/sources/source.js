/**
 * What a source wants on the page. Every key may be left out.
 *
 * @typedef {object} Scene
 * @property {string} [name] of the file or camera
 * @property {{url?: string, video?: HTMLVideoElement, width: number, height: number}} [view]
 * @property {string} [placeholder] stands in for a missing view
 * @property {object} [found] an image of a /detect reply, or a frame
 * @property {boolean} [live] `found` changes all the time
 * @property {string} [busy] what is under way, and can be cancelled
 * @property {Error} [error]
 * @property {object} [timing]
 * @property {object} [reply] shown as JSON
 * @property {{route: string, file?: File, origin?: string}} [request] shown as a command
 * @property {{picture?: () => Promise<File>, json?: () => File}} [saves]
 * @property {{items: object[], chosen: object}} [gallery]
 */

/** Where the pictures on the page come from. This one has none: it is the page as it opens. */
export class Source {
  /** `changed` draws the page again. */
  constructor(changed) {
    this.changed = changed;
  }

  /** @returns {Scene} */
  get scene() {
    return {};
  }

  /** Called when the settings or the connection may have changed. */
  update() {}

  /** Takes one of the gallery's items. */
  choose() {}

  cancel() {}

  retry() {}

  close() {}
}
