// Adds a camera.

import { byId, setMessage, setShown } from "../lib/dom.js";
import { withoutEmpty } from "../lib/json.js";
import { go } from "../lib/place.js";
import { requireAdmin } from "./admin.js";
import { classPicker, setChoices } from "./fields.js";
import { defaultModel, labelsOf, modelNames } from "./settings.js";

const dialog = byId("add");
const form = dialog.querySelector("form");
const model = byId("add-model");
const picker = classPicker("Look only for this class", showClasses);

let roster = null;
let classes = [];

byId("add-classes").append(picker.node);
model.addEventListener("change", () => showClasses([]));
dialog.addEventListener("close", () => form.reset()); // the address may hold a password

byId("add-camera").addEventListener("click", async () => {
  if (!(await requireAdmin(roster))) return;
  setChoices(
    model,
    modelNames().map((name) => [name, name]),
    defaultModel(),
  );
  showClasses([]);
  setMessage(byId("add-fault"), "");
  dialog.showModal();
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  const [camera, url] = ["add-name", "add-address"].map((id) => byId(id).value.trim());
  form.ariaBusy = true;
  try {
    await roster.add(camera, withoutEmpty({ url, model: model.value, classes }));
    dialog.close();
    go({ camera, tab: "setup" });
  } catch (error) {
    setMessage(byId("add-fault"), error.message);
  }
  form.ariaBusy = null;
});

export function show(scene) {
  roster = scene.roster;
  const admin = scene.layout === "overview" && roster.admin;
  setShown(byId("add-camera"), admin && admin !== "off");
  setShown(byId("no-admin"), admin === "off");
  if (!roster) dialog.close();
}

function showClasses(chosen) {
  classes = chosen;
  picker.show(classes, labelsOf(model.value));
}
