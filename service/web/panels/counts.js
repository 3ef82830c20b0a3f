// The counts at lines and in zones, and the latest events.

import { byId, element, setShown, setText } from "../lib/dom.js";
import { duration, moment } from "../lib/time.js";
import { title } from "./boxes.js";

const EVENTS = 5;
const VERBS = { cross: "crossed", enter: "entered", exit: "left" };
const UNKNOWN = "…";

const list = byId("counts");

let shown = "";

addEventListener("resize", () => (list.style.minHeight = ""));

/**
 * Of the `counts`, `now` and `last` are a frame's. `last` is a file's last, which may be `partial`.
 * A camera has `today`, a period, and `isBlind` while it is not live.
 */
export function show({ counts = {}, regions }) {
  const { now, partial, today, events = [] } = counts;
  const counting = regions?.items.filter(({ anchor }) => anchor) ?? [];
  const tiles = now ? tilesOf(counts) : counting.map(({ name }) => ({ name, total: UNKNOWN }));
  const latest = events.slice(-EVENTS).reverse();
  const heading = partial ? "Counts (partial)" : today ? `Today${gapIn(today)}` : "Counts";
  const next = JSON.stringify([tiles, latest, heading]);
  if (next === shown) return;
  shown = next;
  setShown(byId("counting"), tiles.length);
  setShown(byId("latest"), tiles.length && latest.length);
  setText(byId("counts-title"), heading);
  // It does not shrink, or the controls below would move from under the pointer.
  list.style.minHeight = tiles.length === list.children.length ? `${list.offsetHeight}px` : "";
  list.replaceChildren(...tiles.map(tile));
  byId("events").replaceChildren(...latest.map(eventRow));
}

/** For each line and zone: its `name`, its `total`, those `byClass`, and a `remark`. */
export function tilesOf({ now, last, partial, today, isBlind }) {
  const [todays, lasts] = [today, last].map((one) => new Map(Object.entries(one?.counts ?? {})));
  return Object.entries(now.counts).map(([name, counts]) => {
    const ofToday = todays.get(name);
    if ("inside" in counts) {
      const remark = ofToday && `${number(ofToday.entries)} entered today`;
      return isBlind ? { name, total: "not watched", remark } : { ...figures(name, now), remark };
    }
    if (last) {
      const when = partial ? `by frame ${last.frame}` : "by the end";
      return { ...figures(name, now), remark: `${when}: ${words(lasts.get(name))}` };
    }
    if (today === undefined) return figures(name, now);
    const remark = `total: ${words(counts)}`;
    if (ofToday && today.watched) return { ...figures(name, today), remark };
    return { name, total: today && !today.watched ? "not watched" : UNKNOWN, remark };
  });
}

/** Without it, a morning's outage would read as a quiet day. */
export function gapIn({ watched, unwatched }) {
  return watched && unwatched ? ` · not watched for ${duration(unwatched)}` : "";
}

export function sentence(event) {
  const { kind, name, direction } = event;
  return `${title(event)} ${VERBS[kind]} ${name}${kind === "cross" ? `: ${direction}` : ""}`;
}

function figures(name, { counts, counts_by_class }) {
  const classes = new Map(Object.entries(counts_by_class)).get(name) ?? {};
  const byClass = Object.entries(classes).map(([label, own]) => `${label}: ${words(own)}`);
  return { name, total: words(counts[name]), byClass };
}

function tile({ name, total, byClass = [], remark }) {
  const line = (className, text) => element("dd", { className }, text);
  return element(
    "div",
    {},
    element("dt", {}, name),
    line("total", total),
    ...byClass.map((text) => line("by-class", text)),
    ...(remark ? [line("muted", remark)] : []),
  );
}

function eventRow(event) {
  const time = event.time ? [element("time", {}, moment(event.time))] : [];
  return element("li", {}, element("span", {}, sentence(event)), ...time);
}

const number = (count = 0) => count.toLocaleString();

function words(counts) {
  const known = ["in", "out", "inside"].filter((what) => what in counts);
  return known.map((what) => `${number(counts[what])}\u00a0${what}`).join(" · ");
}
