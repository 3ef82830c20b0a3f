// The boxes and their labels, over the picture.

import { colour, ink } from "../lib/colour.js";
import { byId, element, setMessage, setVariables } from "../lib/dom.js";
import { placeLabels } from "../lib/labels.js";

const [TAG_HEIGHT, TAG_PADDING] = [1.5, 0.7]; // in ems

const layer = byId("boxes");
const ruler = document.createElement("canvas").getContext("2d");

let shown = null;
let isLive = false;
let marks = []; // the `box` on the screen and the `node` of each detection

// Labels keep their size, so where they fit depends on the size of the picture.
new ResizeObserver(draw).observe(layer);
for (const type of ["pointermove", "pointerdown"]) {
  byId("frame").addEventListener(type, (event) => point(markAt(event)));
}
// A finger leaves as it is lifted, and the label is to stay.
byId("frame").addEventListener("pointerleave", (event) => event.pointerType === "touch" || point());

export function show({ found, live }) {
  if (found === shown) return;
  [shown, isLive] = [found, live];
  draw();
}

/** Dims every box but one, or none if `index` is null. */
export function highlight(index) {
  point(marks[index]);
  layer.classList.toggle("dimmed", Boolean(marks[index]));
}

export const title = ({ label, track_id }) => (track_id ? `${label} #${track_id}` : label);

function draw() {
  const detections = shown?.detections ?? [];
  const frame = layer.getBoundingClientRect();
  const { fontWeight, fontSize, fontFamily } = getComputedStyle(layer);
  const em = parseFloat(fontSize);
  ruler.font = `${fontWeight} ${fontSize} ${fontFamily}`;

  const labels = detections.map((found) => {
    const wordings = [`${title(found)} ${found.confidence.toFixed(2)}`, title(found)];
    if (found.track_id) wordings.push(`#${found.track_id}`);
    const widths = wordings.map((text) => ruler.measureText(text).width + TAG_PADDING * em);
    return { box: onScreen(found.box, frame), wordings, widths: widths.map(Math.ceil) };
  });
  const places = placeLabels(labels, TAG_HEIGHT * em, frame);
  marks = labels.map(({ box, wordings }, index) => {
    const place = places[index];
    return { box, node: mark(detections[index], box, wordings[place.wording], place) };
  });
  layer.replaceChildren(...marks.map(({ node }) => node).reverse()); // the best lie on top
  layer.classList.remove("dimmed");

  // With moving boxes this note would come and go, and shake the controls under it.
  const missing = frame.width && !isLive ? places.filter(({ crowdedOut }) => crowdedOut).length : 0;
  const advice = "Point at or tap a box, or its row, to see its label.";
  setMessage(byId("crowded"), missing && `No room for ${missing} of the labels. ${advice}`);
}

function onScreen({ x1, y1, x2, y2 }, frame) {
  const [across, down] = [frame.width / shown.width, frame.height / shown.height];
  return { left: x1 * across, top: y1 * down, width: (x2 - x1) * across, height: (y2 - y1) * down };
}

function mark({ class_id }, box, text, place) {
  const tag = positioned(element("span", { className: "tag" }, text), place);
  tag.classList.toggle("crowded-out", Boolean(place.crowdedOut));
  const node = element("div", {}, positioned(element("div", { className: "box" }), box), tag);
  return setVariables(node, { colour: colour(class_id), ink: ink(class_id) });
}

function positioned(node, rectangle) {
  for (const side of ["left", "top", "width", "height"]) node.style[side] = `${rectangle[side]}px`;
  return node;
}

/** The smallest box under the pointer, as a larger one can be reached elsewhere. */
function markAt({ clientX, clientY }) {
  const frame = layer.getBoundingClientRect();
  const [x, y] = [clientX - frame.left, clientY - frame.top];
  const holds = ({ left, top, width, height }) =>
    x >= left && x <= left + width && y >= top && y <= top + height;
  const area = ({ box }) => box.width * box.height;
  return marks.filter(({ box }) => holds(box)).sort((one, other) => area(one) - area(other))[0];
}

function point(wanted) {
  layer.querySelector(".pointed")?.classList.remove("pointed");
  wanted?.node.classList.add("pointed");
}
