// Saves or discards the changes to a camera, or removes the camera.

import { byId, setMessage, setShown, setText } from "../lib/dom.js";
import { go } from "../lib/place.js";
import { requireAdmin } from "./admin.js";

const UNSAVED = "Unsaved changes: the camera does not count with them yet.";
const NO_ADMIN = "This server has no --admin-key, so copy the setting into its cameras file.";

let [roster, camera] = [null, null];
let last = null; // the latest request: its `camera`, and its `busy` text, `done` text or `fault`
let changed;

export function onChange(listener) {
  changed = listener;
  byId("save").addEventListener("click", save);
  byId("remove-camera").addEventListener("click", remove);
  byId("discard").addEventListener("click", () => {
    camera.draft.discard();
    last = null;
    changed();
  });
}

export function show(scene) {
  ({ roster, camera } = scene);
  if (last?.camera !== camera) last = null;
  const isChanged = camera?.draft.isChanged;
  setShown(byId("changes"), isChanged || scene.layout === "setup");
  if (!camera) return;
  const isOff = roster.admin === "off";
  const unsaved = isOff ? `${UNSAVED} ${NO_ADMIN}` : UNSAVED;
  if (isChanged && last?.done) last = null;
  byId("changes").classList.toggle("quiet", !isChanged);
  setText(
    byId("changes-text"),
    last?.busy ?? (isChanged ? unsaved : (last?.done ?? "No unsaved changes.")),
  );
  setMessage(byId("changes-fault"), last?.fault);
  setShown(byId("discard"), isChanged);
  for (const id of ["save", "remove-camera"]) setShown(byId(id), !isOff);
}

async function save() {
  if (!camera.draft.isChanged) return;
  await request("Saving…", "Not saved", async (own) => {
    await roster.save(own);
    return "Saved. The camera counts with these settings now.";
  });
}

function remove() {
  return request("Removing…", "Not removed", async (own) => {
    if (!confirm(`Remove the camera ${own.name}, with its lines, zones and alert rules?`)) return;
    await roster.remove(own);
    go();
  });
}

async function request(busy, failed, work) {
  const own = camera;
  if (last?.busy || !(await requireAdmin(roster))) return;
  last = { camera: own, busy };
  changed();
  try {
    last = { camera: own, done: await work(own) };
  } catch (error) {
    last = { camera: own, fault: `${failed}: ${error.message}` };
  }
  changed();
}
