// Lines and zones, and the ways that the server takes them.

/**
 * Those of one video or camera. Each item has a `kind`, "line" or "zone", a `name`, and `points`,
 * which are pairs of x and y in a picture of `size`.
 */
export class Regions {
  items = [];
  size = null; // unknown until the first frame

  /** The items keep their place in the picture. */
  resize({ width, height }) {
    const before = this.size ?? { width, height };
    if (this.size?.width === width && this.size.height === height) return;
    const scale = ([x, y]) => [(x * width) / before.width, (y * height) / before.height];
    this.items = this.items.map((item) => ({ ...item, points: item.points.map(scale) }));
    this.size = { width, height };
  }

  add(kind, points, name = this.#freeName(kind)) {
    this.items = [...this.items, { kind, name, points }];
  }

  change(index, changes) {
    this.items = this.items.with(index, { ...this.items[index], ...changes });
  }

  remove(index) {
    this.items = this.items.toSpliced(index, 1);
  }

  /** Pairs such as `["line", "door=384,0,384,576"]`, for a query or the command line. */
  get options() {
    return this.items.map((item) => [item.kind, `${item.name}=${numbers(item).join(",")}`]);
  }

  /** A `--cameras` file with this one camera. */
  yaml(camera) {
    const { width, height } = this.size;
    const lines = ["cameras:", `  ${yamlKey(camera)}:`, `    size: ${width}x${height}`];
    for (const [kind, items] of Map.groupBy(this.items, (item) => item.kind)) {
      const entry = (item) => `      ${yamlKey(item.name)}: [${numbers(item).join(", ")}]`;
      lines.push(`    ${kind}s:`, ...items.map(entry));
    }
    return lines.join("\n");
  }

  #freeName(kind) {
    let number = 1;
    while (this.items.some(({ name }) => name === `${kind}${number}`)) number++;
    return `${kind}${number}`;
  }
}

const numbers = ({ points }) => points.flat().map(Math.round);

function yamlKey(name) {
  return /^(?!null$)[a-z][\w-]*$/i.test(name) ? name : JSON.stringify(name);
}
