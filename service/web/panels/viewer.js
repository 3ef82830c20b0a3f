// The picture or video, and the sign that work is under way.

import { byId, setMessage, setShown, setText, setVariables } from "../lib/dom.js";
import { blackOut } from "./privacy.js";

const BUSY_SIGN_DELAY_MS = 600; // a quick reply does not flash it

const frame = byId("frame");
const still = byId("picture");
const busySign = byId("busy");

let busyTimer = null;

export function show(scene, busy) {
  const { name = "", view, placeholder, frozen, note, warning, found, outdated, regions } = scene;
  setShown(byId("viewer"), scene.layout !== "overview");
  setShown(byId("intake"), !scene.camera);
  setMessage(byId("stamp"), view && scene.stamp);
  setShown(byId("welcome"), !view && !placeholder);
  setMessage(byId("no-picture"), !view && placeholder);
  setText(byId("caption"), found ? `${name} · ${found.width} × ${found.height}` : name);

  blackOut(byId("privacy"), regions);
  setShown(frame, view);
  setShown(still, view?.url);
  setShown(byId("video"), view?.video);
  setShown(byId("paused-frame"), view?.video);
  if (view) setVariables(frame, { ratio: view.width / view.height });
  if (view?.url && still.src !== view.url) Object.assign(still, { src: view.url, alt: name });
  still.classList.toggle("frozen", Boolean(frozen));
  setShown(byId("outdated"), outdated);
  setMessage(byId("warning"), warning);
  setMessage(byId("note"), note);
  showBusy(busy);
}

function showBusy(text) {
  byId("viewer").setAttribute("aria-busy", Boolean(text));
  setText(byId("busy-text"), text || "");
  if (text) {
    busyTimer ??= setTimeout(() => setShown(busySign, true), BUSY_SIGN_DELAY_MS);
  } else {
    clearTimeout(busyTimer);
    busyTimer = null;
    setShown(busySign, false);
  }
}
