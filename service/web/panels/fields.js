// Controls that several panels have.

import { element, setChildren } from "../lib/dom.js";
import { labelOfName, nameOfClass } from "../lib/names.js";

const MAX_NAME = 64;

const shown = new WeakMap(); // what each control was last given

export function button(text, onclick) {
  return element("button", { type: "button", className: "small", onclick }, text);
}

export const toolbar = (...controls) => element("div", { className: "toolbar" }, ...controls);

/** Leaves the field alone while the value stays the same, as the user may be typing in it. */
export function setValue(field, value = "") {
  if (isNew(field, value)) field.value = field.defaultValue = value;
}

/** `choices` are pairs of value and text. Rebuilding a list would close it, so that is rare. */
export function setChoices(select, choices, value) {
  if (isNew(select, choices)) {
    select.replaceChildren(...choices.map(([choice, text]) => new Option(text, choice)));
  }
  if (select.value !== value) select.value = value;
}

/** Calls `rename` with a name that `isFree` accepts, and otherwise says `whyNot`. */
export function nameField(isFree, whyNot, rename) {
  const field = element("input", { type: "text", maxLength: MAX_NAME, spellcheck: false });
  field.addEventListener("input", () => field.setCustomValidity(""));
  field.addEventListener("change", () => {
    const name = field.value.trim();
    if (name && isFree(name)) return rename(name);
    field.value = field.defaultValue;
    field.setCustomValidity(whyNot);
    field.reportValidity();
  });
  return field;
}

/** A list of classes, where none means all. `choose` gets the new list. */
export function classPicker(ariaLabel, choose) {
  let chosen = [];
  const chips = toolbar();
  const picker = element("select", {
    ariaLabel,
    onchange: () => choose([...chosen, picker.value]),
  });
  const chip = (label, at) =>
    Object.assign(
      button(`${label} ×`, () => choose(chosen.toSpliced(at, 1))),
      {
        ariaLabel: `Stop counting ${label}`,
      },
    );

  /** It offers those `within` a wider choice. One that the model lacks can still be taken out. */
  function show(classes = [], labels = [], within = []) {
    if (!isNew(chips, [classes, labels, within])) return;
    chosen = classes;
    const [own, allowed] = [classes, within].map((names) =>
      names.map((name) => labelOfName(`${name}`, labels)),
    );
    const others = labels
      .map((label, classId) => [nameOfClass(classId, labels), label])
      .filter(
        ([name, label]) => !classes.includes(name) && (!within.length || allowed.includes(label)),
      )
      .sort(([, one], [, other]) => one.localeCompare(other));
    setChoices(picker, [["", classes.length ? "Add a class" : "All classes"], ...others], "");
    setChildren(chips, own.map(chip));
  }

  return { node: element("div", { className: "toolbar picker" }, chips, picker), show };
}

function isNew(control, value) {
  const [before, now] = [shown.get(control), JSON.stringify(value)];
  shown.set(control, now);
  return now !== before;
}
