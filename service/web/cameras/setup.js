import { withoutEmpty } from "../lib/json.js";
import { KINDS, Regions } from "../lib/regions.js";

/** The settings that list things by name. */
export const GROUPS = [...Object.keys(KINDS).map((kind) => `${kind}s`), "alerts"];

/** A camera's settings, in a form that can be edited. */
export class Setup extends Regions {
  options = {}; // all the other settings, also those that the page has no control for
  rules = []; // of its alerts, each with its `name`

  /** As in the cameras file, without `url`. */
  get settings() {
    const alerts = Object.fromEntries(this.rules.map(({ name, ...rule }) => [name, rule]));
    return withoutEmpty({ ...this.options, ...super.settings, alerts });
  }

  load({ size, alerts = {}, ...rest }) {
    const [width, height] = size?.split("x").map(Number) ?? [];
    this.size = size ? { width, height } : null;
    this.options = Object.fromEntries(
      Object.entries(rest).filter(([key]) => !GROUPS.includes(key)),
    );
    this.rules = Object.entries(alerts).map(([name, rule]) => ({ name, ...rule }));
    this.items = [];
    for (const kind of Object.keys(KINDS)) {
      for (const [name, entry] of Object.entries(rest[`${kind}s`] ?? {})) {
        const { points: flat = entry, anchor = rest.anchor ?? "centre", classes = [] } = entry;
        const points = flat.flatMap((x, at) => (at % 2 ? [] : [[x, flat[at + 1]]]));
        const counting = KINDS[kind].anchor && { anchor, classes: classes.map(String) };
        this.add(kind, points, { name, ...counting });
      }
    }
    return this;
  }

  setOptions(changes) {
    this.options = withoutEmpty({ ...this.options, ...changes });
  }

  /** Its alerts follow a line or zone to its new name. */
  change(index, changes) {
    const { kind, name } = this.items[index];
    super.change(index, changes);
    const renamed = { [kind]: this.items[index].name };
    this.rules = this.rules.map((rule) => (rule[kind] === name ? { ...rule, ...renamed } : rule));
  }

  /** Its alerts go with it. */
  remove(index) {
    const { kind, name } = this.items[index];
    super.remove(index);
    this.rules = this.rules.filter((rule) => rule[kind] !== name);
  }
}
