const [MAX_TILES, OVERLAP] = [100, 0.2]; // as in tiling.py and query.py

/** Whether the server takes tiles of this side for a picture of this size. */
export function tilesFit(side, { width, height }) {
  const along = (length) => 1 + Math.max(0, Math.ceil((length - side) / (side * (1 - OVERLAP))));
  return along(width) * along(height) <= MAX_TILES;
}
