// Files that the user picks, drops or pastes.

import { byId } from "../lib/dom.js";
import { isVideo } from "./clip.js";

// Browsers know a file's type by its name, and not for all of these.
const PICTURES = /\.(avif|hei[cf]|j2k|jp2|p[bgp]m|tiff?)$/i;

/** `receive` gets the files or a promise of them, and their origin as a `Picture` has it. */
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
    const { files, items } = event.dataTransfer;
    if (files.length) event.preventDefault();
    const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    if (entries.some(({ isDirectory }) => isDirectory)) receive(mediaIn(entries), "disk");
    else take(files, "memory"); // it may have been dragged from another page
  });
}

async function mediaIn(entries) {
  const isMedia = (file) => /^image\//.test(file.type) || PICTURES.test(file.name) || isVideo(file);
  const files = (await filesIn(entries)).filter(isMedia);
  if (!files.length) throw new Error("That folder holds no pictures or videos.");
  return files;
}

/** In the order of their names, and without hidden ones, such as the `._` files of a Mac. */
async function filesIn(entries) {
  const read = async (entry) =>
    entry.isFile ? new Promise(entry.file.bind(entry)) : filesIn(await entriesOf(entry));
  const byName = (one, other) => one.name.localeCompare(other.name, undefined, { numeric: true });
  const visible = entries.filter(({ name }) => !name.startsWith("."));
  return (await Promise.all(visible.sort(byName).map(read))).flat();
}

/** A reader gives them a hundred at a time. */
async function entriesOf(folder, reader = folder.createReader()) {
  const some = await new Promise(reader.readEntries.bind(reader));
  return some.length ? [...some, ...(await entriesOf(folder, reader))] : [];
}
