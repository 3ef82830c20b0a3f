// The stretches of time that a chart shows, by the browser's calendar. A day may have 23 or 25
// hours, so none of this adds seconds.

export const timeZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

/** As a date field has it, such as 2026-03-29. */
export function dateText(date) {
  const parts = [date.getFullYear(), date.getMonth() + 1, date.getDate()];
  return parts.map((part, at) => `${part}`.padStart(at ? 2 : 4, "0")).join("-");
}

/**
 * The "day" of `date`, the "week" that ends with it, or its "month". Today stands in for a date
 * that is missing or wrong. `earlier` and `later` are the dates of the neighbouring spans.
 */
export function spanOf({ span, date } = {}) {
  const given = new Date(`${date}T12:00`);
  const chosen = isNaN(given) ? new Date() : given;
  const [year, month, day] = [chosen.getFullYear(), chosen.getMonth(), chosen.getDate()];
  const days = (count) => new Date(year, month, day + count);
  const months = (count) => new Date(year, month + count, 1);
  const name = ["week", "month"].includes(span) ? span : "day";
  const [from, to, earlier, later] = {
    day: [days(0), days(1), days(-1), days(1)],
    week: [days(-6), days(1), days(-7), days(7)],
    month: [months(0), months(1), months(-1), months(1)],
  }[name];
  return { name, every: name === "day" ? "1h" : "1d", date: chosen, from, to, earlier, later };
}
