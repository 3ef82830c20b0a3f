// The banners: the server's notice, its absence, errors and the request for a key.

import { byId, setMessage, setShown, setText } from "../lib/dom.js";

const form = byId("key-form");
const field = byId("key");

export function showConnection({ state, listing, error, refused }) {
  if (listing) setMessage(byId("notice"), listing.notice);
  setMessage(byId("offline"), state === "down" && whyDown(error));
  setShown(form, state === "locked");
  if (state !== "locked") {
    field.value = "";
    return;
  }
  showRefusal(refused);
  field.focus();
  field.select();
}

export function showError(error, name) {
  setShown(byId("problem"), error);
  setShown(byId("retry"), error?.passing);
  setText(byId("error"), error ? [name, error.message].filter(Boolean).join(": ") : "");
}

export function onKey(useKey) {
  field.addEventListener("input", () => showRefusal(false));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    showRefusal(false);
    useKey(field.value);
  });
}

function whyDown(error) {
  const cause = error.status
    ? `The server at ${location.host} is not ready: ${error.message.replace(/\.$/, "")}.`
    : `${error.message} Check that yoloserve is running at ${location.host}.`;
  return `${cause} This page keeps trying, and goes on by itself when the server is back.`;
}

function showRefusal(refused) {
  field.setAttribute("aria-invalid", refused);
  setText(byId("key-hint"), refused ? "That key was not accepted." : "This tab remembers it.");
}
