import { element } from "./dom.js";

const KEEP_URL_MS = 60_000; // the browser may ask where to save it before it reads it

/** A file's name without its extension. */
export const stem = (name) => name.replace(/(.)\.[^.]*$/, "$1");

export function save(file) {
  const url = URL.createObjectURL(file);
  element("a", { href: url, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(url), KEEP_URL_MS);
}

/** Resolves to the picture's `url`, `width` and `height`, or to null if it cannot be shown. */
export async function loadPicture(blob) {
  const image = new Image();
  const loaded = await new Promise((resolve) => {
    image.onload = () => resolve(true);
    image.onerror = () => resolve(false);
    image.src = URL.createObjectURL(blob);
  });
  if (loaded) return { url: image.src, width: image.naturalWidth, height: image.naturalHeight };
  URL.revokeObjectURL(image.src);
  return null;
}

export function releasePicture(picture) {
  if (picture) URL.revokeObjectURL(picture.url);
}
