// A camera's stored counts: what to show, for which days, and the same as CSV.

import { byId, element, setMessage, setShown, setText } from "../lib/dom.js";
import { choose } from "../lib/place.js";
import { dateText, timeZone } from "../lib/spans.js";
import { duration } from "../lib/time.js";
import * as chart from "./chart.js";
import { setChoices, setValue } from "./fields.js";

const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => Math.max(...values);
const number = (value) =>
  value.toLocaleString(undefined, { maximumFractionDigits: value < 1 ? 2 : 1 });

// Each series has its `key` in a period's counts, and may have a `total` over all periods.
const CROSSINGS = {
  format: number,
  series: [
    { key: "in", word: "in", total: sum },
    { key: "out", word: "out", total: sum },
  ],
};
const ZONE_MEASURES = {
  entries: {
    text: "Entries",
    format: number,
    series: [{ key: "entries", word: "entered", total: sum }],
  },
  inside: {
    text: "How many inside",
    format: number,
    series: [
      { key: "mean_inside", word: "on average" },
      { key: "peak_inside", word: "at most", total: most },
    ],
  },
  stay: {
    text: "Length of stay",
    format: duration,
    isTime: true,
    series: [
      { key: "mean_seconds", word: "on average" },
      { key: "longest_seconds", word: "at most", total: most },
    ],
  },
};
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "full" });
const DAYS = new Intl.DateTimeFormat(undefined, { dateStyle: "long" });

const spans = [...byId("spans").children];

let history = null;
let shown = [];

export function onChange(changed) {
  const set = (choices) => {
    choose(choices);
    changed();
  };
  // Today has no date in the address, so that a bookmark of it is always of today.
  const dated = (date) => ({ date: dateText(date) < dateText(new Date()) ? dateText(date) : "" });
  for (const one of spans) one.addEventListener("click", () => set({ span: one.value }));
  for (const way of ["earlier", "later"]) {
    byId(way).addEventListener("click", () => set(dated(history.span[way])));
  }
  for (const name of ["date", "region", "measure", "class"]) {
    const field = byId(`history-${name}`);
    field.addEventListener("change", () => field.checkValidity() && set({ [name]: field.value }));
  }
  chart.onOpen((day) => set({ span: "", ...dated(day) }));
}

export function show(scene) {
  history = scene.history;
  setShown(byId("history"), history);
  if (!history) return;
  const { span, periods, choices, error, isCurrent } = history;
  const { counts } = scene.camera.counts;
  const isLate =
    periods && !isCurrent && "The server does not answer, so the latest counts may be missing.";
  setMessage(byId("history-fault"), error?.message ?? isLate);
  const next = [periods, JSON.stringify([choices, span.from, Object.keys(counts)])];
  if (next.every((part, at) => part === shown[at])) return;
  shown = next;
  showSpan(span);
  showCounts(counts, periods ?? [], choices);
}

function showSpan({ name, date, from, to }) {
  for (const one of spans) one.ariaPressed = (one.value || "day") === name;
  setValue(byId("history-date"), dateText(date));
  Object.assign(byId("history-date"), { min: "2000-01-01", max: dateText(new Date()) });
  byId("later").ariaDisabled = to > Date.now();
  const days = name === "day" ? DAY.format(from) : DAYS.formatRange(from, to - 1);
  setText(byId("history-span"), `${days} · ${timeZone()}`);
}

/** A line or zone that has been removed is offered for the days on which it counted. */
function showCounts(countsNow, periods, choices) {
  const regions = new Map(
    [countsNow, ...periods.map(({ counts }) => counts)].flatMap(Object.entries),
  );
  const region = offer(
    "region",
    [...regions.keys()].map((name) => [name, name]),
    choices,
  );
  const isZone = regions.size > 0 && !("in" in regions.get(region));
  const measures = isZone
    ? Object.entries(ZONE_MEASURES).map(([key, { text }]) => [key, text])
    : [];
  const measure = ZONE_MEASURES[offer("measure", measures, choices)] ?? CROSSINGS;
  const classesIn = (period) => ownValue(period.counts_by_class, region) ?? {};
  const labels = new Set(periods.flatMap((period) => Object.keys(classesIn(period))));
  if (choices.class) labels.add(choices.class);
  const label = offer(
    "class",
    [["", "All classes"], ...[...labels].sort().map((one) => [one, one])],
    choices,
  );

  const columns = periods.map((period) => {
    const all = ownValue(period.counts, region);
    // A line or zone that had not been drawn was not watched, though the camera was live.
    if (!all) return { ...period, unwatched: period.unwatched + period.watched };
    const counts = label ? (ownValue(classesIn(period), label) ?? {}) : all;
    const values = measure.series.map(({ key }) => counts[key] ?? (measure.isTime ? null : 0));
    return { ...period, values: period.watched || values.some(Boolean) ? values : undefined };
  });
  setShown(byId("no-regions"), periods.length && !regions.size);
  showTotals(measure, columns);
  chart.show(columns, measure, history.span.every);
}

/** Returns the chosen value, or else the first. */
function offer(name, options, choices) {
  const [value] = options.find(([one]) => one === choices[name]) ?? options[0] ?? [];
  setChoices(byId(`history-${name}`), options, value);
  setShown(byId(`history-${name}`), options.length > (name === "region" ? 0 : 1));
  return value;
}

/** They are the chart's legend too. */
function showTotals({ series, format }, columns) {
  const entry = (className, ...parts) => element("li", { className }, ...parts);
  const figure = (text) => element("strong", {}, text);
  const totals = series.map(({ word, total }, at) => {
    const values = columns
      .map((column) => column.values?.[at] ?? null)
      .filter((one) => one !== null);
    return entry(
      `series-${at}`,
      ...(total && values.length ? [figure(format(total(values))), " "] : []),
      word,
    );
  });
  const unwatched = sum(columns.map((column) => column.unwatched));
  const gap = unwatched ? [entry("gap", figure(duration(unwatched)), " not watched")] : [];
  byId("totals").replaceChildren(...(columns.some(({ values }) => values) ? totals : []), ...gap);
}

const ownValue = (object = {}, name) => (Object.hasOwn(object, name) ? object[name] : undefined);
