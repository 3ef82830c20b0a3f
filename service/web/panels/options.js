// A camera's address and options of detection.

import { byId, setShown, setText } from "../lib/dom.js";
import { classPicker, setChoices, setValue } from "./fields.js";
import { defaultModel, modelNames } from "./settings.js";

const NUMBERS = ["confidence", "fps"];

const address = byId("camera-address");
const model = byId("camera-model");
const picker = classPicker("Look only for this class", (classes) => set({ classes }));

let draft = null;
let changed;

byId("camera-classes").append(picker.node);

export function onChange(listener) {
  changed = listener;
  address.addEventListener("input", () => {
    draft.address = address.value.trim();
    changed();
  });
  model.addEventListener("change", () => set({ model: model.value }));
  for (const name of NUMBERS) {
    const field = byId(`camera-${name}`);
    field.addEventListener("change", () =>
      set({ [name]: field.value ? field.valueAsNumber : undefined }),
    );
  }
}

export function show({ layout, camera, labels }) {
  setShown(byId("options"), layout === "setup");
  if (layout !== "setup") return;
  draft = camera.draft;
  const { options } = draft;
  const chosen = options.model ?? defaultModel();
  setText(byId("camera-address-now"), camera.status.address ?? "");
  if (address.value.trim() !== draft.address) address.value = draft.address;
  setChoices(
    model,
    [...new Set([...modelNames(), chosen])].map((name) => [name, name]),
    chosen,
  );
  picker.show(options.classes, labels);
  for (const name of NUMBERS) setValue(byId(`camera-${name}`), options[name]);
}

function set(changes) {
  draft.setOptions(changes);
  changed();
}
