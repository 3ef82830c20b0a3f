// Lines, zones and masks over the picture, and the one that is being drawn.

import { byId, svg } from "../lib/dom.js";

const [ARROW, BARB, DOT, CROSS] = [30, 7, 4, 10]; // in pixels of the screen

const layer = byId("outlines");

let [regions, draft] = [null, null];
let drawn = [];

new ResizeObserver(draw).observe(layer.parentElement);

export function showRegions(next) {
  regions = next;
  if (drawn !== regions?.items) draw();
}

/** A draft has the `kind` and `points` of a region, and a `cursor` where the next would go. */
export function showDraft(next) {
  draft = next;
  draw();
}

function draw() {
  drawn = regions?.items;
  if (!regions?.size) return layer.replaceChildren();
  const { width, height } = layer.getBoundingClientRect();
  const { size } = regions;
  const place = ([x, y]) => [(x * width) / size.width, (y * height) / size.height];
  const nodes = drawn.flatMap(({ kind, name, points }) => region(kind, name, points.map(place)));
  if (draft) nodes.push(...sketch(draft.kind, draft.points.map(place), place(draft.cursor)));
  layer.replaceChildren(...nodes);
  for (const text of layer.querySelectorAll("text")) keepInside(text, width, height);
}

function region(kind, name, points) {
  const [x, y] = points[0];
  return [...outline(kind, points), svg("text", { x: x + 8, y: y + 18 }, name)];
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
