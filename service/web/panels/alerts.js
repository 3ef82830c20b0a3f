// The latest alerts, each with the picture of its moment.

import { byId, element, setMessage, setShown, setText } from "../lib/dom.js";
import { linkTo } from "../lib/place.js";
import { rowsOf } from "../lib/rows.js";
import { duration, moment } from "../lib/time.js";
import { title } from "./boxes.js";

const showRows = rowsOf(byId("alert-list"), row);

let alerts = null;

byId("older-alerts").addEventListener("click", () => alerts.showOlder());

export function show(scene) {
  alerts = scene.alerts;
  setShown(byId("alerts"), alerts);
  setShown(byId("older-alerts"), alerts?.hasOlder);
  setMessage(byId("alerts-note"), alerts && note(alerts));
  showRows(alerts?.items ?? [], !scene.camera);
}

function note({ items, error, isCurrent, camera }) {
  if (error) return error.message;
  if (!items) return "Waiting for the server…";
  if (!isCurrent) return "There may be newer ones: the server does not answer.";
  const where = camera ? "under Set up" : "in each camera's Set up";
  return !items.length && `No alerts so far. Their rules are ${where}.`;
}

function row() {
  let alert;
  const image = element("img", { alt: "" });
  const open = element("button", { type: "button", onclick: () => enlarge(alert) }, image);
  const [name, camera, text] = [element("strong", {}), element("a", {}), element("p", {})];
  const time = element("time", { className: "muted" });
  const words = element("div", {}, element("p", {}, name, " ", camera), text, time);
  return {
    node: element("li", {}, words, open),
    show(next, namesCamera) {
      alert = next;
      setText(name, alert.name);
      setMessage(camera, namesCamera && alert.camera);
      camera.href = linkTo({ camera: alert.camera });
      setText(text, sentence(alert));
      setText(time, moment(alert.time));
      setShown(open, alert.view);
      open.ariaLabel = `Enlarge the picture of ${alert.name}`;
      if (alert.view && image.src !== alert.view.url) image.src = alert.view.url;
    },
  };
}

function enlarge(alert) {
  setText(byId("alert-title"), `${alert.name} · ${alert.camera} · ${moment(alert.time)}`);
  Object.assign(byId("alert-picture"), { src: alert.view.url, alt: sentence(alert) });
  byId("alert").showModal();
}

function sentence(alert) {
  const { line, direction, zone, longer_than, more_than, down_for } = alert.rule;
  if (down_for !== undefined) return `The camera was down for over ${duration(down_for)}`;
  if (more_than !== undefined) return `${alert.inside} in ${zone}, which is more than ${more_than}`;
  if (longer_than !== undefined)
    return `${title(alert)} stayed in ${zone} for over ${duration(longer_than)}`;
  const way = alert.direction ?? direction;
  return `${title(alert)} crossed ${line}${way ? `: ${way}` : ""}`;
}
