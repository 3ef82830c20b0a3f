// Asks for the admin key when a change needs it.

import { byId, setMessage } from "../lib/dom.js";
import * as api from "../server/api.js";
import { useKey } from "../server/connection.js";

const dialog = byId("admin");
const field = byId("admin-key");

dialog.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const key = field.value.trim();
  const fault = await whyNotAdmin(key);
  setMessage(byId("admin-fault"), fault);
  if (fault) return field.select();
  useKey(key);
  dialog.close("granted");
});

/** Resolves to whether the tab has that key now. */
export async function requireAdmin(roster) {
  if (roster.admin === "granted") return true;
  setMessage(byId("admin-fault"), "");
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  field.value = "";
  roster.refresh();
  return dialog.returnValue === "granted";
}

/** The key is tried on its own, so that a wrong one does not cost the tab the one that it has. */
async function whyNotAdmin(key) {
  const wrong = "That is not the admin key.";
  try {
    return (await api.adminWith(key)) === "granted" ? "" : wrong;
  } catch (error) {
    return error.status === 401 ? wrong : error.message;
  }
}
