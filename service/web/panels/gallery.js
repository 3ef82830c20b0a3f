// A button for each of several files.

import { byId, element, setChildren, setShown, setText } from "../lib/dom.js";

const gallery = byId("gallery");

let entries = [];
let choose;

export function onChoose(listener) {
  choose = listener;
}

/** Changes the buttons in place, so that the keyboard's focus stays where it is. */
export function show({ items = [], chosen, describe } = {}) {
  if (items.length !== entries.length || items.some((item, at) => item !== entries[at].item)) {
    entries = items.map(entry);
    setChildren(gallery, entries.map(({ button }) => button));
  }
  setShown(gallery, items.length);
  for (const { item, button, image, caption, status } of entries) {
    const { name, thumbnail, badge, bad = false } = describe(item);
    button.title = name;
    button.setAttribute("aria-current", item === chosen);
    button.classList.toggle("failed", bad);
    setText(caption, name);
    setText(status, badge);
    setShown(image, thumbnail);
    if (thumbnail && image.src !== thumbnail) image.src = thumbnail;
  }
}

function entry(item) {
  const image = element("img", { alt: "", loading: "lazy", draggable: false });
  const caption = element("span", { className: "name" });
  const status = element("span", { className: "badge" });
  const button = element(
    "button",
    { type: "button", onclick: () => choose(item) },
    element("span", { className: "thumbnail" }, image),
    caption,
    status,
  );
  return { item, button, image, caption, status };
}
