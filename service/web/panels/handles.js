// Handles that move a line, zone or mask, or one of its points, by pointer or by keyboard.

import { byId, element, setMessage, setVariables } from "../lib/dom.js";
import { polygonFault } from "../lib/polygon.js";
import { rowsOf } from "../lib/rows.js";
import { showRegions } from "./outlines.js";
import { arrowStep } from "./pen.js";

const layer = byId("handles");
const showRows = rowsOf(layer, row);

let regions = null;
let shown = null;
let changed;

export function onChange(listener) {
  changed = listener;
}

export function show(next) {
  if (next !== regions) setMessage(byId("move-fault"), "");
  regions = next;
  if (shown === regions?.items) return;
  shown = regions?.items;
  showRows((shown ?? []).flatMap(handlesOf));
}

/** The one in the middle has no `corner`, and moves the whole. */
function handlesOf({ kind, name, points }, index) {
  const mean = (axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length;
  const part = kind === "line" ? "end" : "corner";
  return [
    { index, at: [mean(0), mean(1)], label: `Move ${name}` },
    ...points.map((at, corner) => ({
      index,
      corner,
      at,
      label: `Move ${part} ${corner + 1} of ${name}`,
    })),
  ];
}

function row() {
  const node = element("button", { type: "button", title: "Drag it, or use the arrow keys" });
  let handle;
  let drag = null; // where the pointer went down, and the `points` of that moment
  const pointsNow = () => regions.items[handle.index].points;

  node.addEventListener("pointerdown", ({ button, pointerId, clientX, clientY }) => {
    if (button !== 0) return;
    node.setPointerCapture(pointerId);
    drag = { clientX, clientY, points: pointsNow() };
  });
  node.addEventListener("pointermove", ({ clientX, clientY }) => {
    if (!drag) return;
    const across = ((clientX - drag.clientX) * regions.size.width) / layer.clientWidth;
    const down = ((clientY - drag.clientY) * regions.size.height) / layer.clientHeight;
    move(handle, drag.points, [across, down]);
  });
  node.addEventListener("lostpointercapture", () => {
    settle(handle, drag.points);
    drag = null;
  });
  node.addEventListener("keydown", (event) => {
    const [step, before] = [arrowStep(event, regions.size), pointsNow()];
    if (!step) return;
    event.preventDefault();
    move(handle, before, step);
    settle(handle, before);
  });

  return {
    node,
    show(next) {
      handle = next;
      const [x, y] = handle.at;
      node.ariaLabel = handle.label;
      node.classList.toggle("whole", handle.corner === undefined);
      setVariables(node, { x: x / regions.size.width, y: y / regions.size.height });
    },
  };
}

/** No point leaves the picture, or goes further out if it is outside already. */
function move({ index, corner }, points, by) {
  const moving = corner === undefined ? points : [points[corner]];
  const [across, down] = [regions.size.width, regions.size.height].map((side, axis) => {
    const places = moving.map((point) => point[axis]);
    const [least, most] = [-Math.min(...places), side - Math.max(...places)];
    return Math.max(Math.min(least, 0), Math.min(Math.round(by[axis]), Math.max(most, 0)));
  });
  const moved = (point) => (moving.includes(point) ? [point[0] + across, point[1] + down] : point);
  regions.change(index, { points: points.map(moved) });
  showRegions(regions);
  show(regions);
}

/** A shape that the server would refuse goes back to where it was. */
function settle({ index }, before) {
  const { kind, name, points } = regions.items[index];
  const isDot = `${points[0]}` === `${points[1]}`;
  const fault = kind === "line" ? isDot && "Its ends would meet." : polygonFault(points, 1);
  if (fault) regions.change(index, { points: before });
  setMessage(byId("move-fault"), fault && `${name} was put back. ${fault}`);
  changed();
}
