// The rules for a camera's alerts. Each row reads as a sentence.

import { byId, element, setShown, setText } from "../lib/dom.js";
import { withoutEmpty } from "../lib/json.js";
import { freeName } from "../lib/names.js";
import { rowsOf } from "../lib/rows.js";
import { button, classPicker, nameField, setChoices, setValue, toolbar } from "./fields.js";

// By the setting that tells each from the others. A new rule has the values of `start`.
const KINDS = {
  line: { text: "something crosses", region: "line", start: { cooldown: 60 } },
  longer_than: {
    text: "something stays in",
    region: "zone",
    words: ["for over", "seconds"],
    start: { longer_than: 120 },
  },
  more_than: {
    text: "too many are in",
    region: "zone",
    words: ["more than", "at once"],
    start: { more_than: 5, cooldown: 600 },
  },
  down_for: { text: "the camera is down", words: ["for over", "seconds"], start: { down_for: 60 } },
};
const WAYS = [
  ["", "either way"],
  ["in", "going in"],
  ["out", "going out"],
];

const showRows = rowsOf(byId("rule-list"), row);

let draft = null;
let changed;

export function onChange(listener) {
  changed = listener;
  byId("add-rule").addEventListener("click", () => {
    setRules([...draft.rules, newRule(freeName("alert", draft.rules), possibleKinds()[0])]);
    byId("rule-list").lastChild.querySelector("input").select();
  });
}

export function show({ layout, camera, labels }) {
  draft = layout === "setup" ? camera.draft : null;
  setShown(byId("rules"), draft);
  showRows(draft?.rules ?? [], labels);
}

const kindOf = (rule) => Object.keys(KINDS).find((kind) => kind in rule);
const regionsFor = (kind) => draft.items.filter((item) => item.kind === KINDS[kind].region);

function possibleKinds() {
  return Object.keys(KINDS).filter((kind) => !KINDS[kind].region || regionsFor(kind).length);
}

/** It keeps the zone of the rule that it replaces. */
function newRule(name, kind, before = {}) {
  const { region, start } = KINDS[kind];
  return {
    name,
    ...(region && { [region]: before[region] ?? regionsFor(kind)[0].name }),
    ...start,
  };
}

function setRules(rules) {
  draft.rules = rules;
  changed();
}

function row(index) {
  const rule = () => draft.rules[index];
  const replace = (next) => setRules(draft.rules.with(index, withoutEmpty(next)));
  const set = (changes) => replace({ ...rule(), ...changes });
  const select = (ariaLabel, choose) =>
    element("select", { ariaLabel, onchange: ({ target }) => choose(target.value) });
  const phrase = (...parts) => element("label", { className: "phrase" }, ...parts);

  const name = nameField(
    (wanted) => draft.rules.every((other, at) => at === index || other.name !== wanted),
    "Each alert needs a name of its own.",
    (wanted) => set({ name: wanted }),
  );
  const kind = select("When", (chosen) => replace(newRule(rule().name, chosen, rule())));
  const region = select("Where", (chosen) => set({ [KINDS[kind.value].region]: chosen }));
  const way = select("Which way", (chosen) => set({ direction: chosen || undefined }));
  const limit = numberField((value) => set({ [kind.value]: value }));
  const [before, after] = [element("span", {}), element("span", {})];
  const limitPhrase = phrase(before, limit, after);
  const classes = classPicker("Alert only for this class", (chosen) => set({ classes: chosen }));
  const cooldown = numberField((value) => set({ cooldown: value || undefined }));
  const remove = button("Remove", () => setRules(draft.rules.toSpliced(index, 1)));

  return {
    node: element(
      "li",
      {},
      toolbar(element("label", { className: "name" }, element("span", {}, "Alert"), name), remove),
      toolbar(phrase("When", kind), region, way, limitPhrase, classes.node),
      toolbar(phrase("Then stay quiet for", cooldown, "seconds")),
    ),
    show(shown, labels) {
      const own = kindOf(shown);
      const { region: where, words } = KINDS[own];
      const kinds = [...new Set([...possibleKinds(), own])];
      const counted = regionsFor(own).find((item) => item.name === shown[where])?.classes;
      setValue(name, shown.name);
      setChoices(
        kind,
        kinds.map((one) => [one, KINDS[one].text]),
        own,
      );
      setChoices(
        region,
        regionsFor(own).map((item) => [item.name, item.name]),
        shown[where],
      );
      setChoices(way, WAYS, shown.direction ?? "");
      for (const control of [region, classes.node]) setShown(control, where);
      setShown(way, own === "line");
      setShown(limitPhrase, words);
      setText(before, words?.[0] ?? "");
      setText(after, words?.[1] ?? "");
      setValue(limit, words && shown[own]);
      classes.show(shown.classes, labels, counted?.length ? counted : draft.options.classes);
      setValue(cooldown, shown.cooldown ?? 0);
    },
  };
}

/** What is no number from 0 up gives way to the last one that was. */
function numberField(choose) {
  const field = element("input", { type: "number", min: 0, step: "any", required: true });
  field.addEventListener("change", () => {
    if (field.checkValidity()) choose(field.valueAsNumber);
    else field.value = field.defaultValue;
  });
  return field;
}
