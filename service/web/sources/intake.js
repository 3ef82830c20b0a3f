// Files that the user picks, drops or pastes.

import { byId } from "../lib/dom.js";

/** `receive` gets the files, and their origin as a `Picture` has it. */
export function onFiles(receive) {
  const input = byId("files");
  const take = (files, origin) => {
    if (files.length) receive([...files], origin);
  };
  const highlight = (on) => document.body.classList.toggle("dropping", on);

  for (const id of ["pick", "welcome"]) byId(id).addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    take(input.files, "disk");
    input.value = ""; // or picking the same file again would do nothing
  });

  document.addEventListener("paste", (event) => take(event.clipboardData.files, "memory"));
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  document.addEventListener("dragleave", () => highlight(false));
  document.addEventListener("drop", (event) => {
    highlight(false);
    if (event.dataTransfer.files.length) event.preventDefault();
    take(event.dataTransfer.files, "memory"); // it may have been dragged from another page
  });
}
