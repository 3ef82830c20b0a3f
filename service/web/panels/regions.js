// The buttons that draw lines, zones and masks, and the list of those that there are.

import { byId, element, setMessage, setShown, setText } from "../lib/dom.js";
import { KINDS } from "../lib/regions.js";
import { rowsOf } from "../lib/rows.js";
import { button, classPicker, nameField, setValue, toolbar } from "./fields.js";
import * as handles from "./handles.js";
import { showRegions } from "./outlines.js";
import * as pen from "./pen.js";

const showRows = rowsOf(byId("region-list"), row);

let regions = null; // if they may be changed
let changed;

export function onChange(listener) {
  changed = listener;
  handles.onChange(listener);
  for (const kind of Object.keys(KINDS)) {
    byId(`draw-${kind}`).addEventListener("click", () =>
      pen.start(kind, regions.size, (points) => edit(() => regions.add(kind, points))),
    );
  }
}

export function show(scene) {
  const editable = scene.isReadOnly ? null : scene.regions;
  if (editable !== regions) pen.stop();
  regions = editable;
  pen.resize(regions?.size);
  const items = regions?.items ?? [];
  const canDraw = scene.view && regions?.size;
  for (const kind of Object.keys(KINDS)) setShown(byId(`draw-${kind}`), canDraw);
  setShown(byId("regions"), items.length);
  showRegions(scene.regions);
  handles.show(canDraw ? regions : null);
  showRows(items, scene);
}

function edit(change) {
  change();
  changed();
}

function row(index) {
  const set = (changes) => edit(() => regions.change(index, changes));
  const title = element("span", {});
  const field = nameField(
    (name) => regions.items.every((other, at) => at === index || other.name !== name),
    "Each line, zone and mask needs a name of its own.",
    (name) => set({ name }),
  );
  const anchor = element(
    "select",
    { ariaLabel: "The point that counts", onchange: () => set({ anchor: anchor.value }) },
    new Option("By the feet", "feet"),
    new Option("By the centre", "centre"),
  );
  const classes = classPicker("Count only this class", (chosen) => set({ classes: chosen }));
  const flip = button("Swap in and out", () =>
    set({ points: regions.items[index].points.toReversed() }),
  );
  const remove = button("Remove", () => edit(() => regions.remove(index)));
  const unsaved = element("small", { className: "badge unsaved" });
  const name = element("label", { className: "name" }, title, field);
  const counting = toolbar(anchor, classes.node, flip);
  return {
    node: element("li", {}, toolbar(name, unsaved, remove), counting),
    show(item, { labels, camera, options }) {
      setText(title, KINDS[item.kind].title);
      setValue(field, item.name);
      setShown(flip, item.kind === "line");
      setShown(counting, item.anchor);
      if (item.anchor && anchor.value !== item.anchor) anchor.value = item.anchor;
      classes.show(item.classes, labels, camera && options.classes);
      setMessage(unsaved, regions.whyIdle(item));
    },
  };
}
