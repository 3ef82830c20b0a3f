// Joins the controls to the current source, and the source's scene to the panels.

import { byId, setShown, setText } from "./lib/dom.js";
import { save } from "./lib/files.js";
import { currentPlace } from "./lib/place.js";
import * as add from "./panels/add.js";
import * as alerts from "./panels/alerts.js";
import * as anchors from "./panels/anchors.js";
import * as banners from "./panels/banners.js";
import * as boxes from "./panels/boxes.js";
import * as changes from "./panels/changes.js";
import * as classes from "./panels/classes.js";
import * as command from "./panels/command.js";
import * as counts from "./panels/counts.js";
import * as detections from "./panels/detections.js";
import * as gallery from "./panels/gallery.js";
import * as heading from "./panels/heading.js";
import * as history from "./panels/history.js";
import * as options from "./panels/options.js";
import * as overview from "./panels/overview.js";
import * as regions from "./panels/regions.js";
import * as rules from "./panels/rules.js";
import * as saves from "./panels/saves.js";
import * as settings from "./panels/settings.js";
import * as snippet from "./panels/snippet.js";
import * as timing from "./panels/timing.js";
import * as transport from "./panels/transport.js";
import * as viewer from "./panels/viewer.js";
import * as api from "./server/api.js";
import * as connection from "./server/connection.js";
import { Cameras } from "./sources/cameras.js";
import { Files } from "./sources/files.js";
import { onFiles } from "./sources/intake.js";
import { Source } from "./sources/source.js";
import { askForWebcam, Webcam } from "./sources/webcam.js";

let source = new Source(render);
let failure = null; // the last click's `action`, with its `error`, or `waiting` for the server
let sceneError; // the message of the scene's own

function render() {
  const { scene } = source;
  settings.fitTiles((scene.sizes ?? [scene.view]).filter(Boolean));
  if (scene.error && scene.error.message !== sceneError) forgetError(); // the newer one shows
  sceneError = scene.error?.message;
  if (failure) banners.showError(failure.error);
  else banners.showError(scene.error, scene.name);
  heading.show(scene);
  viewer.show(scene, saves.busy() ?? scene.busy);
  boxes.show(scene);
  anchors.show(scene);
  gallery.show(scene.gallery);
  classes.noteFound(scene.found?.detections ?? []);
  detections.show(scene);
  timing.show(scene.timing);
  transport.show(scene.player);
  regions.show(scene);
  snippet.show(scene);
  counts.show(scene);
  command.show(scene);
  saves.show(scene);
  for (const panel of [overview, add, history, alerts, options, rules, changes]) panel.show(scene);
  setShown(byId("settings"), !scene.roster);
  setText(byId("webcam"), source instanceof Webcam ? "Stop the webcam" : "Use the webcam");
  byId("webcam").classList.toggle("live", source instanceof Webcam);
}

function update() {
  source.update();
  render();
}

function forgetError() {
  if (failure?.error) failure = null;
}

function settingsChanged() {
  forgetError();
  update();
}

function open(Kind, ...details) {
  source.close();
  source = new Kind(render, ...details);
  failure = null;
  classes.forgetFound();
  if (Kind !== Cameras && currentPlace()) location.hash = ""; // a file was dropped on the cameras
  update();
}

function followAddress() {
  const wantsCameras = Boolean(currentPlace());
  if (wantsCameras === source instanceof Cameras) settingsChanged();
  else open(wantsCameras ? Cameras : Source);
}

async function startWebcam() {
  const stream = await askForWebcam();
  stream.getVideoTracks()[0].addEventListener("ended", stopWebcam);
  open(Webcam, stream);
}

/** The last frame stays, as an ordinary picture. */
function stopWebcam() {
  if (source.latest) open(Files, [source.latest.file], "memory");
  else open(Source);
}

function connectionChanged(status, before) {
  if (before.state === "up" && status.state !== "up") forgetError();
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
  sample: async () => open(Files, [await api.sample()], "sample"),
  webcam: () => (source instanceof Webcam ? stopWebcam() : startWebcam()),
  cancel: () => (saves.busy() ? saves : source).cancel(),
  "save-picture": () => saves.savePicture(source.scene, render),
  "save-json": () => save(source.scene.saves.json()),
  "save-csv": async () => save(await source.scene.history.csv()),
};

for (const [id, action] of Object.entries(CLICKS)) {
  byId(id).addEventListener("click", () => perform(action));
}
byId("retry").addEventListener("click", () => perform(failure?.action ?? (() => source.retry())));
gallery.onChoose((item) => perform(() => source.choose(item)));
onFiles((files, origin) => perform(async () => open(Files, await files, origin)));
for (const panel of [settings, transport, regions, snippet, history, options, rules, changes]) {
  panel.onChange(settingsChanged);
}
for (const button of document.querySelectorAll("dialog .close")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
addEventListener("hashchange", followAddress);
banners.onKey(connection.useKey);
connection.connect(connectionChanged);
followAddress();
