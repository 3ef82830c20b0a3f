// A switch for each class. Of a long list, only those that have been found or switched are listed.

import { colour } from "../lib/colour.js";
import { byId, element, setChildren, setMessage, setShown, setVariables } from "../lib/dom.js";
import { nameOfClass } from "../lib/names.js";

const FEW = 10;

const search = byId("class-search");
const listAll = byId("list-classes");

let allLabels = [];
let choices = [];
let changed;
// By `key`, so that they outlast a change of model, and hold in another that has the same label.
const [hiddenKeys, switchedKeys] = [new Set(), new Set()];

const shown = () => choices.filter(({ box }) => box.checked);

/** The options that leave out the hidden classes, in as few words as will do. */
export function options() {
  const [kept, hidden] = [shown(), choices.filter(({ box }) => !box.checked)];
  if (!hidden.length) return {};
  if (!kept.length) return { confidence: 1 }; // no score is above 1
  if (kept.length <= Math.max(FEW, hidden.length)) return { classes: kept.map(({ name }) => name) };
  return { class_confidence: hidden.map(({ name }) => `${name}:1`).join(",") };
}

export function setLabels(labels) {
  if (JSON.stringify(labels) === JSON.stringify(allLabels)) return;
  allLabels = labels;
  // As in Darknet these are hidden, but the server would report them if `classes` named them.
  choices = labels.map(choice).filter(({ label }) => !label.startsWith("dont_show"));
  setChildren(byId("classes"), choices.map(({ node }) => node));
  setShown(byId("class-tools"), choices.length > FEW);
  search.value = "";
  refresh();
}

/** A class stays listed once it is found, or its switch would vanish when it is hidden. */
export function noteFound(detections) {
  const labels = new Set(detections.map(({ label }) => label)); // numbers differ among models
  const fresh = choices.filter(({ label, found }) => !found && labels.has(label));
  for (const one of fresh) one.found = true;
  if (fresh.length) refresh();
}

export function forgetFound() {
  for (const one of choices) one.found = false;
  refresh();
}

export function onChange(listener) {
  changed = listener;
  byId("all-classes").addEventListener("click", () => showOnly(choices));
  search.addEventListener("input", refresh);
  listAll.addEventListener("click", () => {
    listAll.ariaPressed = listAll.ariaPressed !== "true";
    refresh();
  });
}

function choice(label, classId, labels) {
  const name = nameOfClass(classId, labels);
  const key = `${name} ${label}`;
  const box = element("input", { type: "checkbox", checked: !hiddenKeys.has(key) });
  const only = element("button", { type: "button", ariaLabel: `Show only ${label}` }, "only");
  const node = element("div", { className: "chip" }, element("label", {}, box, label), only);
  const made = { label, name, key, box, node };
  box.addEventListener("change", () => showOnly(shown(), made));
  only.addEventListener("click", () => showOnly([made], made));
  setVariables(node, { colour: colour(classId) });
  return made;
}

function showOnly(wanted, clicked) {
  for (const one of choices) {
    one.box.checked = wanted.includes(one);
    if (one.box.checked) hiddenKeys.delete(one.key);
    else hiddenKeys.add(one.key);
  }
  if (clicked) switchedKeys.add(clicked.key);
  refresh();
  changed();
}

function refresh() {
  const wanted = search.value.trim().toLowerCase();
  const listsAll = choices.length <= FEW || listAll.ariaPressed === "true";
  for (const { label, node, found, key } of choices) {
    const isListed = listsAll || found || switchedKeys.has(key);
    setShown(node, wanted ? label.toLowerCase().includes(wanted) : isListed);
  }
  const [kept, all] = [shown().length, choices.length];
  setMessage(byId("class-count"), all && (kept < all ? `${kept} of ${all}` : `all ${all}`));
  setShown(byId("all-classes"), kept < all);
}
