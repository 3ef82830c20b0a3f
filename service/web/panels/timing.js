// Where a request's time went.

import { byId, element, setShown } from "../lib/dom.js";

// By their names in the Server-Timing header, in the order that an image meets them.
const STAGES = {
  decode: "Decoding the image",
  queue: "Waiting for its turn",
  resize: "Resizing",
  network: "Running the model",
  nms: "Removing duplicate boxes",
};

const table = byId("timing");

let shown = null;

export function show(timing) {
  if (timing === shown) return;
  shown = timing;
  setShown(table, timing);
  table.replaceChildren(...(timing ? rows(timing).flatMap(row) : []));
}

function rows({ roundTrip, stages }) {
  const known = Object.keys(STAGES).filter((stage) => stages.has(stage));
  const parts = known.map((stage) => [STAGES[stage], stages.get(stage)]);
  // Tiles run side by side, so their stages can add up to more than the whole.
  const rest = parts.reduce((left, [, milliseconds]) => left - milliseconds, roundTrip);
  if (rest >= 0) parts.push(["Transfer and the rest", rest]);
  return [["Round trip", roundTrip], ...parts];
}

function row([name, milliseconds]) {
  return [element("dt", {}, name), element("dd", {}, `${milliseconds.toFixed(1)} ms`)];
}
