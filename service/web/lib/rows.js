import { setShown } from "./dom.js";

/**
 * A list whose rows change in place, so that the keyboard's focus and half-typed text stay.
 * `make` gets a row's index, and returns its `node` and a function that will `show` an item in it.
 */
export function rowsOf(list, make) {
  const rows = [];
  return (items, ...details) => {
    while (rows.length < items.length) {
      rows.push(make(rows.length));
      list.append(rows.at(-1).node);
    }
    for (const { node } of rows.splice(items.length).reverse()) {
      setShown(node, false);
      node.remove();
    }
    items.forEach((item, index) => rows[index].show(item, ...details));
  };
}
