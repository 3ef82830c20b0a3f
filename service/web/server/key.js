// The API key. It lasts as long as the tab, through reloads and visits to other pages.

import { stored } from "../lib/storage.js";

const storage = stored("sessionStorage", "key");

let key = storage.read();

export const getKey = () => key;

export function setKey(text) {
  key = text.trim();
  storage.write(key);
}

export function authorization(text) {
  // A header holds bytes, and the server expects UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(text));
  return text ? { Authorization: `Bearer ${bytes}` } : {};
}
