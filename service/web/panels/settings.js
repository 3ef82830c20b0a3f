// The model picker and the options, which together make a request's query.

import { byId, setText } from "../lib/dom.js";
import * as classes from "./classes.js";

const picker = byId("model");
const confidence = byId("confidence");
const tile = byId("tile");
const limit = byId("limit");

let models = [];

export const model = () => models[picker.selectedIndex];
export const labelsOf = (name) => models.find((one) => one.name === name)?.labels;
export const isTiled = () => tile.value !== "";

/** By the names that a query and a cameras file both have for them. */
export function options() {
  const values = model() ? { model: model().name } : {};
  Object.assign(values, { confidence: confidence.valueAsNumber }, classes.options());
  if (isTiled()) values.tile = Number(tile.value);
  if (!limit.selectedOptions[0].defaultSelected) values.max_detections = Number(limit.value);
  return values;
}

/** `more` has further pairs of name and value. */
export function query(more = []) {
  const values = new URLSearchParams([...Object.entries(options()), ...more]);
  // These need no escape in a value, and the command reads better without.
  return values.toString().replace(/%2C|%3A|%3D/g, decodeURIComponent);
}

/** The user's choices outlast a restart of the server, if their model does. */
export function setModels(listing) {
  const before = model();
  if (JSON.stringify(listing.models) === JSON.stringify(models)) return;
  models = listing.models;
  picker.replaceChildren(...models.map(({ name }) => new Option(name, name)));
  picker.value = models.some(({ name }) => name === before?.name) ? before.name : listing.default;
  byId("settings").disabled = false;
  showModel();
}

export function onChange(changed) {
  picker.addEventListener("change", showModel);
  confidence.addEventListener("input", showConfidence);
  confidence.addEventListener("input", changed);
  for (const list of [picker, tile, limit]) list.addEventListener("change", changed);
  classes.onChange(changed);
  showConfidence();
}

function showModel() {
  const { labels, width, height, backend, precision } = model();
  setText(byId("model-facts"), `${width} × ${height} · ${backend} · ${precision}`);
  classes.setLabels(labels);
}

function showConfidence() {
  setText(byId("confidence-value"), `above ${confidence.valueAsNumber.toFixed(2)}`);
}
