// The list of lines and zones, and their setting to copy.

import { copyButton } from "../lib/clipboard.js";
import { byId, element, setShown, setText } from "../lib/dom.js";
import { shellWord } from "./curl.js";
import { showRegions } from "./outlines.js";
import * as pen from "./pen.js";

const MAX_NAME = 64;
const FOR_FILE = "The page counts with these. They are also options of “yoloserve track”.";
const FOR_CAMERA =
  "Changes here do not reach the server. To count with them, put this in a file, or merge it " +
  "into the one that you have, and start the server again with --cameras FILE.yaml.";

const list = byId("region-list");

let regions = null;
let changed;

byId("regions-title").after(copyButton("Copy setting", byId("setting")));

export function onChange(listener) {
  changed = listener;
  for (const kind of ["line", "zone"]) {
    byId(`draw-${kind}`).addEventListener("click", () =>
      pen.start(kind, regions.size, (points) => edit(() => regions.add(kind, points))),
    );
  }
}

export function show(scene) {
  if (scene.regions !== regions) pen.stop();
  regions = scene.regions;
  const items = regions?.items ?? [];
  for (const id of ["draw-line", "draw-zone"]) setShown(byId(id), scene.view && regions?.size);
  setShown(byId("regions"), items.length);
  showRegions(regions);
  showRows(items);
  if (!items.length) return;
  const flags = regions.options.map(([kind, value]) => `--${kind} ${shellWord(value)}`);
  setText(byId("setting"), scene.camera ? regions.yaml(scene.camera) : flags.join(" "));
  setText(byId("setting-use"), scene.camera ? FOR_CAMERA : FOR_FILE);
}

function edit(change) {
  change();
  changed();
}

/** Changes the rows in place, so that the keyboard's focus and half-typed names stay. */
function showRows(items) {
  while (list.children.length < items.length) list.append(row(list.children.length));
  while (list.children.length > items.length) {
    setShown(list.lastChild, false);
    list.lastChild.remove();
  }
  items.forEach(({ kind, name }, index) => {
    const [label, flip] = list.children[index].children;
    const field = label.lastChild;
    setText(label.firstChild, kind === "line" ? "Line" : "Zone");
    setShown(flip, kind === "line");
    if (field.defaultValue !== name) field.value = field.defaultValue = name;
  });
}

function row(index) {
  const field = element("input", { type: "text", maxLength: MAX_NAME, spellcheck: false });
  field.addEventListener("change", () => rename(index, field));
  field.addEventListener("input", () => field.setCustomValidity(""));
  const button = (text, change) =>
    element("button", { type: "button", className: "small", onclick: () => edit(change) }, text);
  const flip = () => regions.change(index, { points: regions.items[index].points.toReversed() });
  return element(
    "li",
    { className: "toolbar" },
    element("label", {}, element("span", {}), field),
    button("Swap in and out", flip),
    button("Remove", () => regions.remove(index)),
  );
}

function rename(index, field) {
  const name = field.value.trim();
  if (name && regions.items.every((other, at) => at === index || other.name !== name)) {
    edit(() => regions.change(index, { name }));
  } else {
    field.value = field.defaultValue;
    field.setCustomValidity("Each line and zone needs a name of its own.");
    field.reportValidity();
  }
}
