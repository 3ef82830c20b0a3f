// The list of detections. The pointer or the arrow keys pick one out in the picture.

import { colour } from "../lib/colour.js";
import { byId, element, setMessage, setShown, setText, setVariables } from "../lib/dom.js";
import { whyWaiting } from "../server/connection.js";
import { highlight, title } from "./boxes.js";
import * as settings from "./settings.js";

const LARGE = 4; // times the model's input, along a side
const STEPS = { ArrowUp: -1, ArrowDown: 1, Home: -Infinity, End: Infinity };

const list = byId("detections");
const count = byId("count");

let shown = null;
let active = 0;

list.addEventListener("focus", () => list.matches(":focus-visible") && activate(active));
list.addEventListener("blur", () => highlight(null));
list.addEventListener("keydown", (event) => {
  if (!(event.key in STEPS)) return;
  event.preventDefault();
  activate(active + STEPS[event.key]);
  list.children[active]?.scrollIntoView({ block: "nearest" });
});

export function show(scene) {
  const { found, live, reply } = scene;
  const detections = found?.detections ?? [];
  setShown(byId("found"), scene.layout !== "overview");
  count.setAttribute("aria-live", live ? "off" : "polite");
  setText(count, found ? `${found.truncated ? "more than " : ""}${detections.length} found` : "");
  setMessage(byId("hint"), scene.hint || hint(scene));
  // The server warns of a cut list too, but in the API's terms.
  setMessage(byId("warnings"), !found?.truncated && reply?.warnings?.join("\n"));

  // A live list stays, or it would take the focus and the layout with it at each empty frame.
  setShown(list, detections.length || (live && found));
  list.classList.toggle("live", Boolean(live));
  if (found === shown) return;
  shown = found;
  list.replaceChildren(...detections.map(row));
  if (list.matches(":focus-visible")) activate(active);
}

function hint({ name, found, error, live, request }) {
  if (!name) return "Choose an image to see what is in it.";
  if (!found) return error ? "No result." : whyWaiting();
  if (live) return "";
  if (found.truncated) return "Only the best are shown. Raise “Most boxes” to see more.";
  const isEmpty = !found.detections.length;
  if (isEmpty && request.origin === "sample") {
    return (
      "Nothing found. The sample is for models that know codes, or clocks and road signs. " +
      "Try a photo of your own."
    );
  }
  const advice = isEmpty ? ["Nothing found. Try a lower confidence, or more classes."] : [];
  const { width, height } = settings.model();
  if (!settings.isTiled() && Math.max(found.width / width, found.height / height) > LARGE) {
    advice.push(`The model sees it shrunk to ${width} × ${height}. Tiles find smaller objects.`);
  }
  return advice.join(" ");
}

function row(found, index) {
  const { class_id, confidence, box } = found;
  const [x1, y1, x2, y2] = [box.x1, box.y1, box.x2, box.y2].map(Math.round);
  const node = element(
    "li",
    {
      id: `detection-${index}`,
      role: "option",
      title: `From (${x1}, ${y1}) to (${x2}, ${y2})`,
      onmouseenter: () => highlight(index),
      onmouseleave: () => highlight(null),
    },
    element("span", { className: "label" }, title(found)),
    element("span", { className: "bar" }),
    element("span", {}, confidence.toFixed(2)),
  );
  return setVariables(node, { colour: colour(class_id), score: `${100 * confidence}%` });
}

function activate(index) {
  list.children[active]?.removeAttribute("aria-selected");
  active = Math.max(0, Math.min(index, list.children.length - 1));
  list.children[active]?.setAttribute("aria-selected", true);
  list.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
  highlight(active);
}
