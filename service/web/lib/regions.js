// Lines, zones and masks.

import { isSame, withoutEmpty } from "./json.js";
import { freeName } from "./names.js";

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
  saved = null; // for a camera, the regions that it counts with

  /** The items keep their place in the picture. */
  resize({ width, height }) {
    const before = this.size ?? { width, height };
    if (this.size?.width === width && this.size.height === height) return;
    const scale = scaler(before, { width, height });
    this.items = this.items.map((item) => ({ ...item, points: item.points.map(scale) }));
    this.size = { width, height };
  }

  add(kind, points, settings = {}) {
    const [name, { anchor }] = [freeName(kind, this.items), KINDS[kind]];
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

  /** As a camera has them in the cameras file. */
  get settings() {
    if (!this.items.length) return {};
    const groups = [...Map.groupBy(this.items, ({ kind }) => `${kind}s`)].map(([group, items]) => [
      group,
      Object.fromEntries(items.map((item) => [item.name, entry(item)])),
    ]);
    const size = this.size ? `${this.size.width}x${this.size.height}` : undefined;
    return withoutEmpty({ size, ...Object.fromEntries(groups) });
  }

  /** Says so if the item is not in use as it is shown. */
  whyIdle(item) {
    if (!this.saved || this.saved.has(item)) return "";
    return item.anchor ? "not counting yet" : "not saved yet";
  }

  has(item) {
    const isAlike = (own) => own.kind === item.kind && own.name === item.name;
    return this.items.some((own) => isAlike(own) && isSame(entry(own), entry(item)));
  }
}

/** Takes a point to the same place in a picture of another size. */
export function scaler(from, to) {
  return ([x, y]) => [(x * to.width) / from.width, (y * to.height) / from.height];
}

/** It always names the anchor, as the file that it goes into may have another default. */
function entry(item) {
  const { anchor, classes } = item;
  return anchor ? withoutEmpty({ points: numbers(item), anchor, classes }) : numbers(item);
}

const numbers = ({ points }) => points.flat().map((number) => Number(number.toFixed(2)));
