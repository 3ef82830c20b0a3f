// Small changes to the document.

const TAB_STOPS = "a[href], button, input, select, summary, [tabindex='0']";

export const byId = (id) => document.getElementById(id);

/** Children that are strings become text, never markup. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function setVariables(node, variables) {
  for (const [name, value] of Object.entries(variables)) node.style.setProperty(`--${name}`, value);
  return node;
}

/** Leaves unchanged text alone, so that a selection survives and nothing is announced twice. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setShown(node, shown) {
  if (!shown) handOverFocus(node);
  node.toggleAttribute("hidden", !shown);
}

/** Shows the text, or hides the node if there is none. */
export function setMessage(node, text) {
  setShown(node, text);
  setText(node, text || "");
}

export function setChildren(node, children) {
  if (node !== document.activeElement) handOverFocus(node);
  node.replaceChildren(...children);
}

/** Moves the focus out of a node that is about to go, or the keyboard would start from the top. */
export function handOverFocus(node) {
  if (!node.contains(document.activeElement)) return;
  const stops = [...document.querySelectorAll(TAB_STOPS)].filter(
    (stop) => !node.contains(stop) && stop.checkVisibility() && !stop.matches(":disabled"),
  );
  const follows = (stop) => node.compareDocumentPosition(stop) & Node.DOCUMENT_POSITION_FOLLOWING;
  (stops.find(follows) ?? stops.at(-1)).focus({ preventScroll: true });
}
