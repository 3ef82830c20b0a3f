// The counts at lines and in zones, and the latest events.

import { byId, element, setShown } from "../lib/dom.js";
import { title } from "./boxes.js";

const EVENTS = 5;
const VERBS = { cross: "crossed", enter: "entered", exit: "left" };

let shown = "";

/** `atEnd` has a file's final counts, once they are known. */
export function show({ now = {}, atEnd, events = [] } = {}) {
  const latest = events.slice(-EVENTS).reverse();
  const next = JSON.stringify([now, atEnd, latest]);
  if (next === shown) return;
  shown = next;
  setShown(byId("counting"), Object.keys(now).length);
  byId("counts").replaceChildren(...Object.keys(now).flatMap((name) => row(name, now, atEnd)));
  byId("events").replaceChildren(...latest.map((event) => element("li", {}, sentence(event))));
}

function row(name, now, atEnd) {
  const nodes = [element("dt", {}, name), element("dd", {}, words(now[name]))];
  if (atEnd && "in" in now[name]) {
    nodes.push(element("dd", { className: "muted" }, `by the end: ${words(atEnd[name])}`));
  }
  return nodes;
}

function words(counts) {
  return Object.entries(counts).map(([what, count]) => `${count} ${what}`).join(" · ");
}

function sentence(event) {
  const { kind, name, direction } = event;
  return `${title(event)} ${VERBS[kind]} ${name}${kind === "cross" ? `: ${direction}` : ""}`;
}
