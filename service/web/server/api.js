// The server's routes.

import { fetchBlob, fetchJson, parse } from "./request.js";

export const SAMPLE = "static/sample.jpg";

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
