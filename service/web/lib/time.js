export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** It does not come while the tab is hidden, so a loop that waits for it rests then. */
export const nextPaint = () => new Promise(requestAnimationFrame);

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
});
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

/** A Unix time in the browser's zone, with its date unless that is today. */
export function moment(seconds) {
  const date = new Date(1000 * seconds);
  return (date.toDateString() === new Date().toDateString() ? TIME : DATE_AND_TIME).format(date);
}

/** In at most two units, such as "2 h 5 min". */
export function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  const whole = Math.round(seconds);
  const first = UNITS.findIndex(([, length]) => whole >= length);
  const parts = UNITS.map(([unit, length], at) => {
    const count = Math.floor((at ? whole % UNITS[at - 1][1] : whole) / length);
    return count && `${count} ${unit}`;
  });
  return parts
    .slice(first, first + 2)
    .filter(Boolean)
    .join(" ");
}
