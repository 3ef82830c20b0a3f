// The buttons that draw lines, zones and masks, and the list of those that there are.

import { byId, element, setChildren, setShown, setText } from "../lib/dom.js";
import { labelOfName, nameOfClass } from "../lib/names.js";
import { KINDS } from "../lib/regions.js";
import { showRegions } from "./outlines.js";
import * as pen from "./pen.js";

const MAX_NAME = 64;

const list = byId("region-list");

let regions = null;
const rows = []; // the controls of each item, and what they show
let changed;

export function onChange(listener) {
  changed = listener;
  for (const kind of Object.keys(KINDS)) {
    byId(`draw-${kind}`).addEventListener("click", () =>
      pen.start(kind, regions.size, (points) => edit(() => regions.add(kind, points))),
    );
  }
}

/** Changes the rows in place, so that the keyboard's focus and half-typed names stay. */
export function show(scene) {
  if (scene.regions !== regions) pen.stop();
  regions = scene.regions;
  const items = regions?.items ?? [];
  const canDraw = scene.view && regions?.size;
  for (const kind of Object.keys(KINDS)) setShown(byId(`draw-${kind}`), canDraw);
  setShown(byId("regions"), items.length);
  showRegions(regions);
  while (rows.length < items.length) rows.push(addRow(rows.length));
  for (const { node } of rows.splice(items.length)) {
    setShown(node, false);
    node.remove();
  }
  items.forEach((item, index) => showRow(rows[index], item, scene.labels));
}

function edit(change) {
  change();
  changed();
}

function addRow(index) {
  const item = () => regions.items[index];
  const set = (changes) => edit(() => regions.change(index, changes));
  const title = element("span", {});
  const field = element("input", { type: "text", maxLength: MAX_NAME, spellcheck: false });
  field.addEventListener("change", () => rename(index, field));
  field.addEventListener("input", () => field.setCustomValidity(""));
  const anchor = element(
    "select",
    { ariaLabel: "The point that counts", onchange: () => set({ anchor: anchor.value }) },
    new Option("By the feet", "feet"),
    new Option("By the centre", "centre"),
  );
  const picker = element("select", {
    ariaLabel: "Count only this class",
    onchange: () => set({ classes: [...item().classes, picker.value] }),
  });
  const chosen = element("div", { className: "toolbar" });
  const flip = button("Swap in and out", () => set({ points: item().points.toReversed() }));
  const remove = button("Remove", () => edit(() => regions.remove(index)));
  const name = element("label", {}, title, field);
  const node = element("li", { className: "toolbar" }, name, anchor, chosen, picker, flip, remove);
  list.append(node);
  return { node, title, field, anchor, picker, chosen, flip, set };
}

function showRow(row, item, labels) {
  if (row.item === item && row.labels === labels) return;
  Object.assign(row, { item, labels });
  setText(row.title, KINDS[item.kind].title);
  if (row.field.defaultValue !== item.name) row.field.value = row.field.defaultValue = item.name;
  setShown(row.flip, item.kind === "line");
  for (const control of [row.anchor, row.picker]) setShown(control, item.anchor);
  row.anchor.value = item.anchor;
  showClasses(row, item.classes, labels);
}

/** A class that this model lacks is listed too, so that it can be taken out. */
function showClasses({ picker, chosen, set }, classes, labels = []) {
  const counted = classes.map((name) => labelOfName(name, labels));
  const others = labels
    .map((label, classId) => new Option(label, nameOfClass(classId, labels)))
    .filter(({ value }) => !classes.includes(value))
    .sort((one, other) => one.text.localeCompare(other.text));
  picker.replaceChildren(new Option(classes.length ? "Add a class" : "All classes", ""), ...others);
  const chip = (label, at) =>
    Object.assign(button(`${label} ×`, () => set({ classes: classes.toSpliced(at, 1) })), {
      ariaLabel: `Stop counting ${label}`,
    });
  setChildren(chosen, counted.map(chip));
}

function button(text, onclick) {
  return element("button", { type: "button", className: "small", onclick }, text);
}

function rename(index, field) {
  const name = field.value.trim();
  if (name && regions.items.every((other, at) => at === index || other.name !== name)) {
    edit(() => regions.change(index, { name }));
  } else {
    field.value = field.defaultValue;
    field.setCustomValidity("Each line, zone and mask needs a name of its own.");
    field.reportValidity();
  }
}
