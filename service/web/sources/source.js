import * as settings from "../panels/settings.js";

/**
 * What a source wants on the page.
 *
 * @typedef {object} Scene
 * @property {{route: string, query?: string, file?: File, origin?: string}} request as a command
 * @property {string} [name] of the file or camera
 * @property {{url?: string, video?: HTMLVideoElement, width: number, height: number}} [view]
 * @property {string} [placeholder] stands in for a missing view
 * @property {boolean} [frozen] the view is out of date
 * @property {string} [note] stands under the view
 * @property {string} [warning] says why the results cannot be relied on
 * @property {string} [hint] says why nothing is `found`
 * @property {object} [found] an image of a /detect reply, or a frame
 * @property {boolean} [outdated] `found` was made by other settings, or by another model
 * @property {object[]} [sizes] of the pictures that the settings are for, if not just of `view`
 * @property {boolean} [live] `found` changes all the time
 * @property {string} [busy] what is under way, and can be cancelled
 * @property {Error} [error]
 * @property {object} [timing]
 * @property {object} [reply] shown as JSON
 * @property {{picture?: (signal: AbortSignal) => Promise<File>, json?: () => File}} [saves]
 * @property {{items: object[], chosen: object, describe: Function}} [gallery]
 * @property {import("./player.js").Player} [player]
 * @property {import("../lib/regions.js").Regions} [regions] which the user may change
 * @property {object} [options] of the detection, by name, that the regions count with
 * @property {string[]} [labels] of the model
 * @property {object} [counts] see panels/counts.js
 *
 * Only the cameras have the rest.
 * @property {"overview" | "counts" | "setup"} [layout]
 * @property {import("../cameras/roster.js").Roster} [roster]
 * @property {import("../cameras/camera.js").Camera} [camera]
 * @property {string} [missing] the name of a camera that was asked for, and is not there
 * @property {string} [stamp] the time of the view
 * @property {boolean} [isReadOnly] the regions are only shown
 * @property {import("../cameras/history.js").History} [history]
 * @property {import("../cameras/alerts.js").Alerts} [alerts]
 */

/** Where the pictures on the page come from. This one has none: it is the page as it opens. */
export class Source {
  /** `changed` draws the page again. */
  constructor(changed) {
    this.changed = changed;
  }

  /** @returns {Scene} */
  get scene() {
    return { request: { route: "detect", query: settings.query(), origin: "sample" } };
  }

  /** Called when the settings or the connection may have changed. */
  update() {}

  /** Takes one of the gallery's items. */
  choose() {}

  cancel() {}

  retry() {}

  close() {}
}
