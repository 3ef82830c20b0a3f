/** A named text in the browser's "sessionStorage" or "localStorage". "" is the same as none. */
export function stored(area, name) {
  const key = `yoloserve ${name} ${location.pathname}`; // servers may share a host behind a proxy
  const use = (work) => {
    try {
      return work(window[area]);
    } catch {
      return null; // the browser blocks site data, so the text lasts as long as the page
    }
  };
  return {
    read: () => use((storage) => storage.getItem(key)) ?? "",
    write: (text) =>
      use((storage) => (text ? storage.setItem(key, text) : storage.removeItem(key))),
  };
}
