// Joins the controls to the current source, and the source's scene to the panels.

import { byId, setShown, setText } from "./lib/dom.js";
import { save } from "./lib/files.js";
import * as banners from "./panels/banners.js";
import * as boxes from "./panels/boxes.js";
import * as classes from "./panels/classes.js";
import * as command from "./panels/command.js";
import * as detections from "./panels/detections.js";
import * as gallery from "./panels/gallery.js";
import * as settings from "./panels/settings.js";
import * as timing from "./panels/timing.js";
import * as viewer from "./panels/viewer.js";
import * as api from "./server/api.js";
import * as connection from "./server/connection.js";
import { onFiles } from "./sources/intake.js";
import { Pictures } from "./sources/pictures.js";
import { Source } from "./sources/source.js";
import { askForWebcam, Webcam } from "./sources/webcam.js";

let source = new Source(render);
let failure = null; // the last click's `action`, with its `error`, or `waiting` for the server

function render() {
  const { scene } = source;
  if (failure) banners.showError(failure.error);
  else banners.showError(scene.error, scene.name);
  viewer.show(scene);
  boxes.show(scene.found);
  gallery.show(scene.gallery);
  classes.noteFound(scene.found?.detections ?? []);
  detections.show(scene);
  timing.show(scene.timing);
  command.show(scene, settings.query());
  setShown(byId("save-picture"), scene.saves?.picture);
  setShown(byId("save-json"), scene.saves?.json);
  setText(byId("webcam"), source instanceof Webcam ? "Stop the webcam" : "Use the webcam");
  byId("webcam").classList.toggle("live", source instanceof Webcam);
}

function update() {
  source.update();
  render();
}

function open(Kind, ...details) {
  source.close();
  source = new Kind(render, ...details);
  failure = null;
  classes.forgetFound();
  update();
}

function openFiles(files, origin) {
  open(Pictures, files, origin);
}

async function startWebcam() {
  const stream = await askForWebcam();
  stream.getVideoTracks()[0].addEventListener("ended", stopWebcam);
  open(Webcam, stream);
}

/** The last frame stays, as an ordinary picture. */
function stopWebcam() {
  if (source.latest) openFiles([source.latest.file], "memory");
  else open(Source);
}

function connectionChanged(status) {
  banners.showConnection(status);
  if (status.listing) settings.setModels(status.listing);
  if (status.listing && failure?.waiting) perform(failure.action);
  update();
}

/** Does what a click asks for. If the server is away, it is done when the server is back. */
async function perform(action) {
  failure = null;
  try {
    const outcome = await connection.attempt(action);
    if (!outcome) failure = { action, waiting: true };
    else if (outcome.error) failure = { action, error: outcome.error };
  } catch (error) {
    failure = { action, error };
  }
  update();
}

const CLICKS = {
  sample: async () => openFiles([await api.sample()], "sample"),
  webcam: () => (source instanceof Webcam ? stopWebcam() : startWebcam()),
  cancel: () => source.cancel(),
  "save-picture": async () => save(await source.scene.saves.picture()),
  "save-json": () => save(source.scene.saves.json()),
};

for (const [id, action] of Object.entries(CLICKS)) {
  byId(id).addEventListener("click", () => perform(action));
}
byId("retry").addEventListener("click", () => perform(failure?.action ?? (() => source.retry())));
gallery.onChoose((item) => perform(() => source.choose(item)));
onFiles(openFiles);
settings.onChange(update);
banners.onKey(connection.useKey);
connection.connect(connectionChanged);
render();
