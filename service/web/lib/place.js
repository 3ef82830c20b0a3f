// Where the user is among the cameras. It is in the address, so that it outlasts a reload, and
// can be gone back to and bookmarked: #cameras, #cameras/door?span=week, #cameras/door/setup.

/** The `camera`, its `tab` and the `choices` of its chart, or null outside the cameras. */
export function currentPlace() {
  const [path, query] = location.hash.split("?");
  const [top, camera, tab] = path.split("/");
  if (top !== "#cameras") return null;
  const choices = Object.fromEntries(new URLSearchParams(query));
  return { camera: camera && decoded(camera), tab: tab === "setup" ? tab : "counts", choices };
}

export function linkTo({ camera, tab, choices = {} } = {}) {
  const path = ["#cameras", camera && encodeURIComponent(camera), tab === "setup" && tab];
  const query = `${new URLSearchParams(Object.entries(choices).filter(([, value]) => value))}`;
  return path.filter(Boolean).join("/") + (query && `?${query}`);
}

export const go = (place) => location.assign(linkTo(place));

/** It adds no step for the Back button. */
export function choose(choices) {
  const place = currentPlace();
  history.replaceState(null, "", linkTo({ ...place, choices: { ...place.choices, ...choices } }));
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a typed % that starts no escape
  }
}
