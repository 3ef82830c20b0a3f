// A dot on each box, at the point by which lines and zones count it.

import { byId, svg } from "../lib/dom.js";
import { labelOfName } from "../lib/names.js";
import { KINDS } from "../lib/regions.js";

const DOT = 4; // in pixels of the screen

let scene = {};
let drawing = null; // the kind of region that the pen is drawing

export function show(next) {
  scene = next;
  draw();
}

/** While a line or zone is drawn, the dots show where it has to go. */
export function showDraft(draft) {
  drawing = draft?.kind;
  draw();
}

function draw() {
  const { found, regions, labels = [] } = scene;
  const items = [...(regions?.items ?? []), { anchor: KINDS[drawing]?.anchor, classes: [] }];
  const counters = items.filter(({ anchor }) => anchor).map(({ anchor, classes }) => ({
    anchor,
    counted: classes.map((name) => labelOfName(name, labels)),
  }));
  const dots = (found?.detections ?? []).flatMap(({ label, box }) => {
    const own = counters.filter(({ counted }) => !counted.length || counted.includes(label));
    return [...new Set(own.map(({ anchor }) => anchor))].map((anchor) => dot(box, anchor, found));
  });
  byId("anchors").replaceChildren(...dots);
}

function dot({ x1, y1, x2, y2 }, anchor, { width, height }) {
  const [x, y] = [(x1 + x2) / 2, anchor === "feet" ? y2 : (y1 + y2) / 2];
  return svg("circle", { cx: `${(100 * x) / width}%`, cy: `${(100 * y) / height}%`, r: DOT });
}
