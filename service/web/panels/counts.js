// The counts at lines and in zones, and the latest events.

import { byId, element, setShown, setText } from "../lib/dom.js";
import { title } from "./boxes.js";

const EVENTS = 5;
const VERBS = { cross: "crossed", enter: "entered", exit: "left" };

let shown = "";

/** `now` and `last` have a frame's counts. `last` is a file's last, which may be `partial`. */
export function show({ now, last, partial, events = [] } = {}) {
  const latest = events.slice(-EVENTS).reverse();
  const next = JSON.stringify([now?.counts, now?.counts_by_class, last, partial, latest]);
  if (next === shown) return;
  shown = next;
  const names = Object.keys(now?.counts ?? {});
  const when = partial ? `by frame ${last?.frame}` : "by the end";
  setShown(byId("counting"), names.length);
  setText(byId("counts-title"), partial ? "Counts (partial)" : "Counts");
  byId("counts").replaceChildren(...names.flatMap((name) => rows(name, now, last, when)));
  byId("events").replaceChildren(...latest.map((event) => element("li", {}, sentence(event))));
}

function rows(name, now, last, when) {
  const nodes = row(name, now.counts[name], "total");
  for (const [label, counts] of Object.entries(now.counts_by_class[name] ?? {})) {
    nodes.push(...row(label, counts, "by-class"));
  }
  if (last && "in" in now.counts[name]) {
    nodes.push(element("dd", { className: "muted" }, `${when}: ${words(last.counts[name])}`));
  }
  return nodes;
}

function row(name, counts, className) {
  return [element("dt", { className }, name), element("dd", { className }, words(counts))];
}

function words(counts) {
  return Object.entries(counts).map(([what, count]) => `${count} ${what}`).join(" · ");
}

function sentence(event) {
  const { kind, name, direction } = event;
  return `${title(event)} ${VERBS[kind]} ${name}${kind === "cross" ? `: ${direction}` : ""}`;
}
