// Bars by hour or by day. Time that was not watched is hatched, and only a true zero has a stub.

import { byId, element, setShown, setText, setVariables } from "../lib/dom.js";
import { rowsOf } from "../lib/rows.js";
import { duration } from "../lib/time.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
const ROUND_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
const GRID_LINES = 4; // at most, above the one at zero
const TICK_WIDTH = 52; // pixels
const format = (options) => new Intl.DateTimeFormat(undefined, options);
const HOUR = format({ hour: "numeric" });
const CLOCK = format({ hour: "numeric", minute: "2-digit" });
const WEEKDAY = format({ weekday: "short" });
const DAY = format({ weekday: "long", day: "numeric", month: "long" });

const list = byId("columns");
const showColumns = rowsOf(list, column);

let shown = { columns: [] };
let active = null; // the start of the period that the reading is of

new ResizeObserver(draw).observe(list);

/** `open` gets the day whose hours the user wants to see. */
export function onOpen(open) {
  const openActive = () => shown.every === "1d" && activeColumn() && open(activeColumn().start);
  byId("open-day").addEventListener("click", openActive);
  list.addEventListener("dblclick", openActive);
  list.addEventListener("keydown", (event) => {
    if (event.key === "Enter") openActive();
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    const past = shown.columns.filter(({ isFuture }) => !isFuture);
    const index = past.indexOf(activeColumn()) + STEPS[event.key];
    activate(past[Math.max(0, Math.min(index, past.length - 1))]);
  });
}

/** A column is a period, with the `values` of the measure's series if it has counted. */
export function show(columns, measure, every) {
  shown = { columns, measure, every };
  draw();
}

/** At first, the one with the highest count, or the latest of those. */
function activeColumn() {
  const past = shown.columns.filter(({ isFuture }) => !isFuture);
  const height = ({ values }) => (values ? Math.max(...values) : -1);
  const highest = past.toSorted((one, other) => height(one) - height(other)).at(-1);
  return past.find(({ start }) => +start === active) ?? highest;
}

function activate(chosen) {
  if (!chosen || chosen.isFuture) return;
  active = +chosen.start;
  draw();
}

function draw() {
  const { columns, measure, every } = shown;
  if (!measure) return;
  const highest = Math.max(0, ...columns.flatMap(({ values }) => values ?? []));
  const step = roundStep(highest / GRID_LINES, measure.isTime);
  const lines = Math.max(1, Math.ceil(highest / step));
  const line = (_, at) =>
    element("span", {}, element("span", {}, at ? measure.format(at * step) : "0"));
  byId("grid").replaceChildren(...Array.from({ length: lines + 1 }, line));

  const fitting = Math.max(1, Math.floor(list.clientWidth / TICK_WIDTH));
  const chosen = activeColumn();
  const tickEvery = Math.ceil(columns.length / (columns.length > 7 ? fitting : 7));
  showColumns(columns, { top: lines * step, tickEvery, chosen });
  list.setAttribute("aria-activedescendant", chosen ? `period-${columns.indexOf(chosen)}` : "");
  setText(byId("reading"), chosen ? reading(chosen) : "");
  setShown(byId("open-day"), chosen && every === "1d");
}

function column(index) {
  let period;
  const gap = element("span", { className: "gap" });
  const bars = [0, 1].map((at) => element("span", { className: `bar series-${at}` }));
  const tick = element("span", { className: "tick" });
  const node = element("li", { id: `period-${index}`, role: "option" }, gap, ...bars, tick);
  node.addEventListener("click", () => activate(period));
  node.addEventListener("pointermove", () => +period.start === active || activate(period));
  return {
    node,
    show(next, { top, tickEvery, chosen }) {
      period = next;
      const { start, values, watched, unwatched, isFuture } = period;
      node.ariaLabel = reading(period);
      node.ariaSelected = period === chosen;
      node.ariaDisabled = isFuture;
      setShown(gap, unwatched);
      setVariables(gap, { share: values ? unwatched / (watched + unwatched) : 1 });
      bars.forEach((bar, at) => {
        setShown(bar, typeof values?.[at] === "number");
        setVariables(bar, { share: (values?.[at] ?? 0) / top });
      });
      setText(tick, index % tickEvery ? "" : tickText(start));
    },
  };
}

function tickText(start) {
  if (shown.every === "1h") return HOUR.format(start);
  return shown.columns.length > 7 ? `${start.getDate()}` : WEEKDAY.format(start);
}

function reading({ start, end, values, watched, unwatched, isFuture }) {
  const { measure, every } = shown;
  const when = every === "1h" ? `${CLOCK.format(start)} – ${CLOCK.format(end)}` : DAY.format(start);
  if (isFuture) return `${when}: still to come`;
  if (!values)
    return `${when}: ${watched ? "not counted, as it did not exist then" : "not watched"}`;
  const figures = measure.series.flatMap(({ word }, at) =>
    values[at] === null ? [] : `${measure.format(values[at])} ${word}`,
  );
  const gap = unwatched ? [`not watched for ${duration(unwatched)}`] : [];
  return `${when}: ${[...(figures.length ? figures : ["no stay ended"]), ...gap].join(" · ")}`;
}

/** The least round number that is not below `least`, nor below 1. */
function roundStep(least, isTime) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  const steps = [...(isTime ? ROUND_SECONDS : []), ...[1, 2, 5, 10].map((step) => step * power)];
  return steps.find((step) => step >= least);
}
