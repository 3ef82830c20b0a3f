// Blacks out privacy masks. The server knows nothing of those that have only been drawn here.

import { svg } from "../lib/dom.js";

const drawn = new WeakMap(); // the items that each layer shows

/** `layer` is an SVG element that lies over a picture. */
export function blackOut(layer, regions) {
  if (drawn.get(layer) === regions?.items) return;
  drawn.set(layer, regions?.items);
  const masks = regions?.privacyMasks ?? [];
  const { width = 0, height = 0 } = regions?.size ?? {};
  layer.setAttribute("viewBox", `0 0 ${width} ${height}`);
  layer.replaceChildren(...masks.map(({ points }) => svg("polygon", { points: points.join(" ") })));
}
