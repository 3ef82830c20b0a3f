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
const OVERLAP = "Tiles run side by side, so these add up to more.";

const table = byId("timing");

let shown = null;

export function show(timing) {
  if (timing === shown) return;
  shown = timing;
  setShown(table, timing);
  table.replaceChildren(...(timing ? rows(timing) : []));
}

function rows({ roundTrip, stages }) {
  const known = Object.keys(STAGES).filter((stage) => stages.has(stage));
  const parts = known.map((stage) => [STAGES[stage], stages.get(stage)]);
  const rest = parts.reduce((left, [, milliseconds]) => left - milliseconds, roundTrip);
  const last = rest >= 0 ? row(["Transfer and the rest", rest]) : [element("dt", {}, OVERLAP)];
  return [...row(["Round trip", roundTrip]), ...parts.flatMap(row), ...last];
}

function row([name, milliseconds]) {
  return [element("dt", {}, name), element("dd", {}, `${milliseconds.toFixed(1)} ms`)];
}
