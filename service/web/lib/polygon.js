// Whether corners make a polygon that the server takes. See `_polygon` in regions.py.

/** Says what is wrong, if anything is. A polygon has to be `thinnest` wide, on average. */
export function polygonFault(corners, thinnest) {
  const sides = corners.map((corner, at) => [corner, corners[(at + 1) % corners.length]]);
  if (sides.some((one) => sides.some((other) => straddles(one, other) && straddles(other, one)))) {
    return "Its sides cross. Place the corners in the order in which you would walk round it.";
  }
  const area = Math.abs(sides.reduce((sum, side) => sum + turn(side, corners[0]), 0)) / 2;
  const reach = ([x1, y1]) => Math.max(...corners.map(([x2, y2]) => Math.hypot(x2 - x1, y2 - y1)));
  if (area < thinnest * Math.max(...corners.map(reach))) {
    return "It has no area, as its corners lie on one line. Add a corner off that line.";
  }
  return "";
}

/** Twice the area of the triangle. Its sign says on which hand of the side the point is. */
const turn = ([[x1, y1], [x2, y2]], [x, y]) => (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1);

const straddles = (side, [start, end]) => turn(side, start) * turn(side, end) < 0;
