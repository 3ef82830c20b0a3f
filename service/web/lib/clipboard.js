import { element } from "./dom.js";

const CONFIRM_MS = 1500;

/** A button that copies the text of `source`, and says so. */
export function copyButton(label, source) {
  const button = element("button", { type: "button", ariaLive: "polite" }, label);
  button.addEventListener("click", async () => {
    button.textContent = (await copy(source)) ? "Copied" : "Selected: press Ctrl+C";
    setTimeout(() => (button.textContent = label), CONFIRM_MS);
  });
  return button;
}

async function copy(source) {
  try {
    await navigator.clipboard.writeText(source.textContent);
    return true;
  } catch {
    // Over plain HTTP there is no clipboard object, but a page may copy what is selected.
    const focused = document.activeElement;
    getSelection().selectAllChildren(source);
    const copied = document.execCommand("copy");
    focused.focus({ preventScroll: true });
    return copied;
  }
}
