// Lines, zones and masks over the picture, and the one that is being drawn.

import { byId, svg } from "../lib/dom.js";
import { scaler } from "../lib/regions.js";

const [ARROW, BARB, DOT, CROSS] = [30, 7, 4, 10]; // in pixels of the screen

const layer = byId("outlines");

let [regions, draft] = [null, null];
let [drawn, saved] = [[], null];

new ResizeObserver(draw).observe(layer.parentElement);

export function showRegions(next) {
  regions = next;
  if (drawn !== regions?.items || saved !== regions?.saved) draw();
}

/** A draft has the `kind` and `points` of a region, and a `cursor` where the next would go. */
export function showDraft(next) {
  draft = next;
  draw();
}

function draw() {
  [drawn, saved] = [regions?.items, regions?.saved];
  if (!regions?.size) return layer.replaceChildren();
  const { width, height } = layer.getBoundingClientRect();
  const place = scaler(regions.size, { width, height });
  // What the user has moved or removed still counts until that is saved, so a trace of it stays.
  const leaving = saved?.items.filter((item) => !regions.has(item)) ?? [];
  const nodes = [
    ...leaving.map(({ kind, points }) =>
      svg("g", { class: "leaving" }, ...outline(kind, points.map(place))),
    ),
    ...drawn.map((item) => region(item, item.points.map(place), regions.whyIdle(item))),
  ];
  if (draft) nodes.push(...sketch(draft.kind, draft.points.map(place), place(draft.cursor)));
  layer.replaceChildren(...nodes);
  for (const text of layer.querySelectorAll("text")) keepInside(text, width, height);
}

function region({ kind, name }, points, whyIdle) {
  const [x, y] = points[0];
  const label = svg("text", { x: x + 12, y: y + 20 }, whyIdle ? `${name} (${whyIdle})` : name);
  return svg("g", { class: whyIdle ? "idle" : "" }, ...outline(kind, points), label);
}

function sketch(kind, points, [x, y]) {
  return [
    ...outline(kind, [...points, [x, y]]),
    ...points.map(([cx, cy]) => svg("circle", { cx, cy, r: DOT })),
    svg("path", { d: `M${x - CROSS} ${y}h${2 * CROSS}M${x} ${y - CROSS}v${2 * CROSS}` }),
  ];
}

function outline(kind, points) {
  if (kind !== "line") return [svg("polygon", { class: kind, points: points.join(" ") })];
  return [svg("polyline", { points: points.join(" ") }), ...inwardArrow(...points)];
}

/** Across a line drawn from left to right, "in" is downwards. */
function inwardArrow([x1, y1], [x2, y2] = [x1, y1]) {
  const length = Math.hypot(x2 - x1, y2 - y1);
  if (!length) return [];
  const [dx, dy] = [(x2 - x1) / length, (y2 - y1) / length];
  const at = (along, inwards) => [
    (x1 + x2) / 2 + along * dx - inwards * dy,
    (y1 + y2) / 2 + along * dy + inwards * dx,
  ];
  const tip = at(0, ARROW);
  const d = `M${at(0, 0)}L${tip}M${at(-BARB, ARROW - BARB)}L${tip}L${at(BARB, ARROW - BARB)}`;
  const [x, y] = at(0, ARROW + 13);
  return [svg("path", { d }), svg("text", { x: x - 6, y: y + 4 }, "in")];
}

function keepInside(text, width, height) {
  const right = width - text.getComputedTextLength() - 4;
  text.setAttribute("x", Math.max(4, Math.min(text.getAttribute("x"), right)));
  text.setAttribute("y", Math.max(14, Math.min(text.getAttribute("y"), height - 6)));
}
