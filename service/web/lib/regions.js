// Lines, zones and masks.

/** By the names of their options in a query. Those that count have the `anchor` of a new one. */
export const KINDS = {
  line: { title: "Line", anchor: "centre" },
  zone: { title: "Zone", anchor: "feet" }, // as most zones are drawn on the floor
  mask: { title: "Mask" },
  privacy_mask: { title: "Privacy mask" },
};

/**
 * Those of one video or camera. Each item has a `kind`, a `name`, and `points`, which are pairs of
 * x and y in a picture of `size`. A line or zone also has an `anchor`, and the `classes` that it
 * counts, where none means all.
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

  add(kind, points, settings = {}) {
    const [name, { anchor }] = [this.#freeName(kind), KINDS[kind]];
    this.items = [...this.items, { kind, name, points, anchor, classes: [], ...settings }];
  }

  change(index, changes) {
    this.items = this.items.with(index, { ...this.items[index], ...changes });
  }

  remove(index) {
    this.items = this.items.toSpliced(index, 1);
  }

  get privacyMasks() {
    return this.items.filter(({ kind }) => kind === "privacy_mask");
  }

  /** Pairs such as `["line", "door=384,0,384,576:anchor=feet"]`, for a query or a command. */
  get options() {
    return this.items.map((item) => {
      const parts = [`${item.name}=${numbers(item)}`];
      if (item.anchor === "feet") parts.push("anchor=feet");
      if (item.classes.length) parts.push(`classes=${item.classes}`);
      return [item.kind, parts.join(":")];
    });
  }

  #freeName(kind) {
    let number = 1;
    while (this.items.some(({ name }) => name === `${kind}${number}`)) number++;
    return `${kind}${number}`;
  }
}

export const numbers = ({ points }) => points.flat().map((number) => Number(number.toFixed(2)));
