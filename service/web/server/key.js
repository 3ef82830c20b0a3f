// The API key. It lasts as long as the tab, through reloads and visits to other pages.

const NAME = `yoloserve key ${location.pathname}`; // servers may share a host behind a proxy

let key = withStorage((storage) => storage.getItem(NAME)) ?? "";

export const getKey = () => key;

export function setKey(text) {
  key = text.trim();
  withStorage((storage) => (key ? storage.setItem(NAME, key) : storage.removeItem(NAME)));
}

export function authorization() {
  // A header holds bytes, and the server expects UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  return key ? { Authorization: `Bearer ${bytes}` } : {};
}

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // the browser blocks site data, so the key lasts as long as the page
  }
}
