// Draws a line, zone or mask on the picture, with a pointer or with the keyboard.

import { byId, setMessage, setShown, setText } from "../lib/dom.js";
import { polygonFault } from "../lib/polygon.js";
import { scaler } from "../lib/regions.js";
import * as anchors from "./anchors.js";
import * as outlines from "./outlines.js";

const NEAR = 10; // pixels of the screen, within which two points are the same
const THIN = 2; // pixels of the screen: a thinner polygon was meant as a line
const STEP = 0.02; // of the picture's side, for an arrow key
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = "Or move with the arrow keys, finely with Shift, and press Space.";
const CORNERS = `Click its corners, then the first one again or Finish. ${KEYS} Enter finishes.`;
const HELP = {
  line: `Click its two ends, or drag. ${KEYS}`,
  zone: `It counts by the feet, which the dots show. ${CORNERS}`,
  mask: `Nothing is detected in it. ${CORNERS}`,
  privacy_mask: `It is blacked out, and nothing is detected in it. ${CORNERS}`,
};

const pad = byId("pad");

let draft = null; // its `kind`, `points`, `cursor` and `fault`, the picture's `size`, and `done`

/** Calls `done` with the points, unless the drawing is given up. */
export function start(kind, size, done) {
  draft = { kind, size, done, points: [], cursor: [size.width / 2, size.height / 2] };
  refresh();
  pad.focus();
}

/** The points keep their place if the picture's size changes, as when a camera comes back. */
export function resize(size) {
  if (!draft || draft.size === size) return;
  const scale = scaler(draft.size, size);
  Object.assign(draft, { size, points: draft.points.map(scale), cursor: scale(draft.cursor) });
}

export function stop() {
  if (!draft) return;
  const button = byId(`draw-${draft.kind}`);
  const hadFocus = [pad, byId("pen")].some((node) => node.contains(document.activeElement));
  draft = null;
  refresh();
  if (hadFocus) button.focus({ preventScroll: true });
}

/** How far a key moves a point in a picture of this size, if it is an arrow key. */
export function arrowStep({ key, shiftKey }, { width, height }) {
  if (!(key in ARROWS)) return null;
  const [across, down] = ARROWS[key];
  return shiftKey ? [across, down] : [across * STEP * width, down * STEP * height];
}

byId("finish").addEventListener("click", finish);
byId("undo").addEventListener("click", undo);
byId("give-up").addEventListener("click", stop);
pad.addEventListener("pointermove", follow);
pad.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  follow(event);
  pad.setPointerCapture(event.pointerId); // so that a drag may end beyond the picture's edge
  if (!draft.points.length) place();
});
pad.addEventListener("pointerup", (event) => {
  if (event.button !== 0 || !draft.points.length) return;
  follow(event);
  place();
});
pad.addEventListener("keydown", (event) => {
  const step = arrowStep(event, draft.size);
  if (step) moveTo(draft.cursor[0] + step[0], draft.cursor[1] + step[1]);
  else if (event.key === " " || (event.key === "Enter" && !canFinish())) place();
  else if (event.key === "Enter") finish();
  else if (event.key === "Backspace") undo();
  else if (event.key === "Escape") stop();
  else return;
  event.preventDefault();
});

function follow({ clientX, clientY }) {
  const { left, top, width, height } = pad.getBoundingClientRect();
  const { size } = draft;
  moveTo(((clientX - left) / width) * size.width, ((clientY - top) / height) * size.height);
}

function moveTo(x, y) {
  const clamp = (value, most) => Math.max(0, Math.min(value, most));
  draft.cursor = [clamp(x, draft.size.width), clamp(y, draft.size.height)];
  refresh();
}

function place() {
  const { kind, points, cursor } = draft;
  const reach = inPicture(NEAR);
  draft.fault = "";
  const isNear = ([x, y]) => Math.hypot(x - cursor[0], y - cursor[1]) < reach;
  if (canFinish() && isNear(points[0])) return finish();
  if (!points.length || !isNear(points.at(-1))) points.push(cursor.map(Math.round));
  if (kind === "line" && points.length === 2) finish();
  else refresh();
}

function undo() {
  draft.points.pop();
  draft.fault = "";
  pad.focus({ preventScroll: true });
  refresh();
}

const inPicture = (screenPixels) => (screenPixels * draft.size.width) / pad.clientWidth;
const canFinish = () => draft.points.length >= 3;

function finish() {
  const { kind, done, points } = draft;
  draft.fault = kind !== "line" && polygonFault(points, Math.max(1, inPicture(THIN)));
  if (draft.fault) return refresh();
  stop();
  done(points);
}

function refresh() {
  setShown(byId("finish"), draft && canFinish());
  setShown(byId("undo"), draft?.points.length);
  setMessage(byId("pen-fault"), draft?.fault);
  setShown(byId("pen"), draft);
  setShown(pad, draft);
  setShown(byId("handles"), !draft);
  setText(byId("pen-help"), draft ? HELP[draft.kind] : "");
  outlines.showDraft(draft);
  anchors.showDraft(draft);
}
