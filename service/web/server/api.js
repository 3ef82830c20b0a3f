// The server's routes.

import { timeZone } from "../lib/spans.js";
import { ApiError, fetchBlob, fetchJson, fetchLines, parse } from "./request.js";

export const SAMPLE = "static/sample.jpg";

const QUIET_CAMERA_SECONDS = 45; // with no frames, the server sends a comment every 15
const STORED_WITHIN = 15; // seconds, by which the watched time of the present period may lag

/** Tiles are up to 100 runs of the model. */
const patience = (query) => (new URLSearchParams(query).has("tile") ? 180 : 30);

export const models = () => fetchJson("models");

export async function sample() {
  const { body } = await fetchBlob(SAMPLE);
  return new File([body], "sample.jpg", { type: "image/jpeg" });
}

/** `timing` has the milliseconds of the round trip, and of each of the server's stages by name. */
export async function detect(file, query, signal) {
  const started = performance.now();
  const options = { file, signal, seconds: patience(query) };
  const { body, headers } = await fetchBlob(`detect?${query}`, options);
  const timing = { roundTrip: performance.now() - started, stages: new Map() };
  const stages = (headers.get("Server-Timing") ?? "").matchAll(/([\w-]+);dur=([\d.]+)/g);
  for (const [, name, milliseconds] of stages) timing.stages.set(name, Number(milliseconds));
  const reply = parse(await body.text());
  return { query, reply, image: reply.images[0], timing };
}

/** A JPEG of the picture with its boxes. */
export async function draw(file, query, signal) {
  const options = { file, signal, seconds: patience(query) };
  return (await fetchBlob(`detect?${query}&format=jpeg`, options)).body;
}

/** A JPEG of the picture as the server sees it. No score is above 1, so it has no boxes. */
export const convert = (file, signal) => draw(file, "confidence=1", signal);

/** Resolves to the picture's `width` and `height`. */
export const measure = async (file, signal) => (await detect(file, "confidence=1", signal)).image;

/** Yields a video's frames. If it is cut short, the good ones come before the error. */
export async function* track(file, query, signal) {
  const options = { file, signal, seconds: patience(query) };
  for await (const line of fetchLines(`track?${query}`, options)) {
    const frame = parse(line);
    if (frame.error) throw new ApiError(frame.error, { status: 200 });
    yield frame;
  }
}

export const cameras = (signal) => fetchJson("cameras", { signal });

/** Whether this key may change cameras, as `admin` in /cameras says it. */
export const adminWith = async (key) => (await fetchJson("cameras", { key })).admin;

export const cameraRoute = (name, ...parts) =>
  ["cameras", encodeURIComponent(name), ...parts].join("/");

export const putCamera = (name, json) => fetchJson(cameraRoute(name), { method: "PUT", json });

export const deleteCamera = (name) => fetchBlob(cameraRoute(name), { method: "DELETE" });

/** Yields a camera's frames. An EventSource would do, but it cannot send the key. */
export async function* cameraFrames(name, signal) {
  const options = { signal, seconds: QUIET_CAMERA_SECONDS };
  for await (const line of fetchLines(cameraRoute(name, "events"), options)) {
    if (line.startsWith("data:")) yield parse(line.slice("data:".length));
  }
}

/** A camera's latest picture, with no boxes, and the number and time of its frame. */
export async function preview(name, width, signal) {
  const path = `${cameraRoute(name, "preview")}?boxes=false&width=${width}`;
  const { body, headers } = await fetchBlob(path, { signal });
  return { jpeg: body, frame: Number(headers.get("X-Frame")), time: Number(headers.get("X-Time")) };
}

function countsRoute(name, { from, to, every }) {
  const query = new URLSearchParams({ from: from / 1000, to: to / 1000, every, tz: timeZone() });
  return `${cameraRoute(name, "counts")}?${query}`;
}

/** The periods of a span. Each also has the seconds that passed `unwatched`, and `isFuture`. */
export async function counts(name, span, signal) {
  const { body, headers } = await fetchBlob(countsRoute(name, span), { signal });
  const now = new Date(headers.get("Date") ?? Date.now()); // the browser's clock may be wrong
  return parse(await body.text()).periods.map((period) => {
    const [start, end] = [new Date(period.start), new Date(period.end)];
    const missed = (Math.min(end, now) - start) / 1000 - period.watched;
    const leeway = Math.max(1, STORED_WITHIN - Math.max(0, now - end) / 1000);
    return {
      ...period,
      start,
      end,
      unwatched: missed > leeway ? missed : 0,
      isFuture: start > now,
    };
  });
}

export const countsCsv = async (name, span) =>
  (await fetchBlob(`${countsRoute(name, span)}&format=csv`)).body;

/** The newest first. With no `camera`, those of all. */
export async function alerts(camera, limit, signal) {
  const query = new URLSearchParams({
    kind: "alert",
    order: "newest",
    limit,
    ...(camera && { camera }),
  });
  return (await fetchJson(`events?${query}`, { signal })).events;
}

export const alertPicture = async (id, signal) =>
  (await fetchBlob(`events/${id}/picture`, { signal })).body;
