// The model picker and the options, which together make a request's query.

import { byId, setText } from "../lib/dom.js";
import { tilesFit } from "../lib/tiles.js";
import * as classes from "./classes.js";

const picker = byId("model");
const confidence = byId("confidence");
const tile = byId("tile");
const limit = byId("limit");

let models = [];
let defaultName;
let version = ""; // of the chosen model

export const model = () => models[picker.selectedIndex];
export const modelNames = () => models.map(({ name }) => name);
export const defaultModel = () => defaultName;
export const labelsOf = (name = defaultName) => models.find((one) => one.name === name)?.labels;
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

/** Tells what made a result. A model's files may change under the same name. */
export const stamp = (more) => `${query(more)} ${version}`;

/** Offers the tiles that suit all these pictures. A size that does not gives way to a larger. */
export function fitTiles(sizes) {
  const [, ...sides] = tile.options;
  for (const one of sides) one.disabled = !sizes.every((size) => tilesFit(Number(one.value), size));
  const smallest = sides.findLast(({ disabled }) => !disabled);
  if (tile.selectedOptions[0].disabled) tile.value = smallest?.value ?? "";
}

/** The user's choices outlast a restart of the server, if their model does. */
export function setModels(listing) {
  const before = model();
  // The counts of fallbacks change all the time, and rebuilding a list would close it.
  const next = listing.models.map(({ fallbacks, ...rest }) => rest);
  if (JSON.stringify(next) === JSON.stringify(models)) return;
  [models, defaultName] = [next, listing.default];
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
  const { labels, width, height, backend, precision, sha256, letterbox } = model();
  version = JSON.stringify([sha256, labels, width, height, precision, letterbox]);
  setText(byId("model-facts"), `${width} × ${height} · ${backend} · ${precision}`);
  classes.setLabels(labels);
}

function showConfidence() {
  setText(byId("confidence-value"), `above ${confidence.valueAsNumber.toFixed(2)}`);
}
