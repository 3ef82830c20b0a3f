// Save picture and Save JSON. The server draws the picture, which takes as long as detecting.

import { byId, setShown } from "../lib/dom.js";
import { save } from "../lib/files.js";
import { attempt, status } from "../server/connection.js";

let saving = null; // the controller of the request in flight

export const busy = () => saving && "Saving the picture…";

export function show({ saves, outdated }) {
  for (const what of ["picture", "json"]) {
    setShown(byId(`save-${what}`), saves?.[what]);
    byId(`save-${what}`).disabled = Boolean(outdated);
  }
}

/** It does not wait for a server that is away, as the page may show something else by then. */
export async function savePicture({ saves }, changed) {
  if (saving) return;
  const { signal } = (saving = new AbortController());
  changed();
  const outcome = await attempt(() => saves.picture(signal), signal).finally(() => (saving = null));
  if (outcome?.result) return save(outcome.result);
  if (signal.aborted) return;
  const away = status.state === "locked" ? "the server wanted its key." : "the server was down.";
  throw new SaveError(`The picture was not saved: ${outcome?.error.message ?? away}`);
}

export function cancel() {
  saving.abort();
}

class SaveError extends Error {
  passing = true; // so it can be tried again
}
