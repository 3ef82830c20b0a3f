// Says where the user is: the header's links, and above the cameras their name, state and tabs.

import { byId, setMessage, setShown, setText } from "../lib/dom.js";
import { linkTo } from "../lib/place.js";

let shownPlace;

export function show({ layout = "detect", name, roster, camera, missing }) {
  document.querySelector("main").dataset.layout = layout;
  document.title = roster ? `${name} · yoloserve` : "yoloserve";
  setCurrent(byId("to-detect"), !roster);
  setCurrent(byId("to-cameras"), roster);
  setShown(byId("heading"), roster);
  setMessage(byId("missing"), missing && `There is no camera called ${missing}.`);
  setMessage(byId("store-away"), roster?.store?.state === "away" && whyAway(roster.store));
  if (!roster) return;

  setText(byId("place"), name);
  if (shownPlace !== camera) arrive();
  shownPlace = camera;
  for (const id of ["back", "state", "tabs"]) setShown(byId(id), camera);
  setMessage(byId("census"), !camera && roster.isCurrent && census(roster.cameras));
  if (!camera) return;
  showState(byId("state"), camera.status, roster.isCurrent);
  for (const tab of ["counts", "setup"]) {
    byId(`to-${tab}`).href = linkTo({ camera: name, tab });
    setCurrent(byId(`to-${tab}`), tab === layout);
  }
}

export function showState(badge, { state, warning }, isCurrent) {
  const known = state === "live" && warning ? "few frames" : state;
  setText(badge, isCurrent ? known : "unknown");
  badge.className = "badge";
  badge.dataset.state = badge.textContent;
}

/** As on a new page, the view and the keyboard start from the top. */
function arrive() {
  scrollTo(0, 0);
  byId("place").focus({ preventScroll: true });
}

function setCurrent(link, isCurrent) {
  link.ariaCurrent = isCurrent ? "page" : null;
}

function census(cameras) {
  const byState = Map.groupBy(cameras, ({ status }) => status.state);
  return [...byState].map(([state, { length }]) => `${length} ${state}`).join(" · ");
}

function whyAway({ error, waiting }) {
  const events = waiting === 1 ? "1 event waits" : `${waiting.toLocaleString()} events wait`;
  return `The history cannot be stored at present. The cameras go on counting, and ${events}. Cause: ${error}`;
}
