// Joins the controls to the current source, and the source's scene to the panels.

import { byId, setShown, setText } from "./lib/dom.js";
import { save } from "./lib/files.js";
import * as anchors from "./panels/anchors.js";
import * as banners from "./panels/banners.js";
import * as boxes from "./panels/boxes.js";
import * as classes from "./panels/classes.js";
import * as command from "./panels/command.js";
import * as counts from "./panels/counts.js";
import * as detections from "./panels/detections.js";
import * as gallery from "./panels/gallery.js";
import * as regions from "./panels/regions.js";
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

const CAMERAS = "#cameras"; // in the address, so that the view can be reloaded and bookmarked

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
  counts.show(scene.counts);
  command.show(scene);
  saves.show(scene);
  setShown(byId("settings"), !scene.hidesSettings);
  setText(byId("webcam"), source instanceof Webcam ? "Stop the webcam" : "Use the webcam");
  byId("webcam").classList.toggle("live", source instanceof Webcam);
  byId("cameras").ariaPressed = source instanceof Cameras;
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
  history.replaceState(null, "", Kind === Cameras ? CAMERAS : location.pathname + location.search);
  update();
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
  cameras: () => open(source instanceof Cameras ? Source : Cameras),
  cancel: () => (saves.busy() ? saves : source).cancel(),
  "save-picture": () => saves.savePicture(source.scene, render),
  "save-json": () => save(source.scene.saves.json()),
};

for (const [id, action] of Object.entries(CLICKS)) {
  byId(id).addEventListener("click", () => perform(action));
}
byId("retry").addEventListener("click", () => perform(failure?.action ?? (() => source.retry())));
gallery.onChoose((item) => perform(() => source.choose(item)));
onFiles((files, origin) => perform(async () => open(Files, await files, origin)));
for (const panel of [settings, transport, regions, snippet]) panel.onChange(settingsChanged);
addEventListener("hashchange", () => location.hash === CAMERAS && open(Cameras));
banners.onKey(connection.useKey);
connection.connect(connectionChanged);
open(location.hash === CAMERAS ? Cameras : Source);
