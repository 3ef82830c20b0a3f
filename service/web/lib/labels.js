// Finds places for the labels of boxes, so that none covers another. Rectangles are in pixels, as
// `left`, `top`, `width` and `height`.

const GAP = 1;

/**
 * Each label has its `box`, and the `widths` of its wordings, the fullest first. The first labels
 * get the first choice. Returns a rectangle for each, with the index of its `wording`. One that has
 * no room is `crowdedOut`, and has the place that it would have liked.
 */
export function placeLabels(labels, height, frame) {
  const taken = [];
  return labels.map(({ box, widths }) => {
    const places = widths.flatMap((width, wording) =>
      placesAround(box, { width, height }).map((place) => ({ ...inside(frame, place), wording })),
    );
    const free = places.find((place) => !taken.some((other) => overlap(place, other)));
    if (free) taken.push(free);
    return free ?? { ...places[0], crowdedOut: true };
  });
}

/** Above the box, inside its top, and inside its bottom. One below would seem to be another's. */
function placesAround(box, size) {
  const tops = [box.top - size.height, box.top, box.top + box.height - size.height];
  const lefts = [box.left, box.left + box.width - size.width];
  return tops.flatMap((top) => lefts.map((left) => ({ left, top, ...size })));
}

function inside(frame, { left, top, width, height }) {
  const clamp = (value, most) => Math.max(0, Math.min(value, most));
  return {
    left: clamp(left, frame.width - width),
    top: clamp(top, frame.height - height),
    width: Math.min(width, frame.width),
    height,
  };
}

function overlap(one, other) {
  return (
    one.left < other.left + other.width + GAP &&
    other.left < one.left + one.width + GAP &&
    one.top < other.top + other.height + GAP &&
    other.top < one.top + one.height + GAP
  );
}
