// The setting to copy, with which `yoloserve track` or a camera counts as the page does.

import { copyButton } from "../lib/clipboard.js";
import { byId, setShown, setText } from "../lib/dom.js";
import { stem } from "../lib/files.js";
import { shellWord } from "./curl.js";

const LEFT_OUT = "***"; // in a camera's address, for a login or another secret
const FOR_FILE =
  "Put it in a file, below any other camera's, and start the server with --cameras FILE.yaml " +
  "and no --camera of this name.";

const target = byId("setting-for");

target.after(copyButton("Copy setting", byId("setting")));

export function onChange(changed) {
  target.addEventListener("change", changed);
}

export function show(scene) {
  const { regions, camera, isReadOnly } = scene;
  const isShown = !isReadOnly && (camera || regions?.items.length);
  setShown(byId("snippet"), isShown);
  if (!isShown) return;
  const [text, use] = (camera ? ofCamera : target.value === "track" ? forTrack : ofVideo)(scene);
  setShown(target, !camera);
  setText(byId("setting"), text);
  setText(byId("setting-use"), use);
}

/** The command wants the model's file, and the server tells only its name. */
function forTrack({ regions, options: { model, ...options } }) {
  const flag = ([name, value]) => `--${name.replace("_", "-")} ${shellWord(`${value}`)}`;
  return [
    [...Object.entries(options), ...regions.options].map(flag).join(" "),
    `Add these to “yoloserve track”, with the --model that the server has as “${model}”.`,
  ];
}

/** The camera is named after the video, so that those of two videos fit into one file. */
function ofVideo({ name, options, regions }) {
  const camera = (stem(name).match(/[\p{L}\p{N}]+/gu) ?? ["camera"]).join("-").slice(0, 64);
  return withVariable(camera, "URL", "the camera's address", (url) => ({
    url,
    ...options,
    ...regions.settings,
  }));
}

/** The server gives no secret away, and the address only to an admin. A variable stands in. */
function ofCamera({ camera: { name, status, draft } }) {
  const address = draft.address || status.address || LEFT_OUT;
  const entry = (url) => ({ url, ...draft.settings });
  if (!address.includes(LEFT_OUT)) return [yaml(name, entry(address)), FOR_FILE];
  const parts = address.split(LEFT_OUT);
  if (parts.length > 2 || !parts[1].startsWith("@")) {
    return withVariable(name, "URL", "the camera's whole address", entry);
  }
  return withVariable(name, "LOGIN", "the camera's USER:PASSWORD", (login) =>
    entry(parts.join(login)),
  );
}

function withVariable(camera, suffix, meaning, entry) {
  const spelled = camera
    .toUpperCase()
    .replace(/\W/gu, (sign) => ("-.".includes(sign) ? "_" : sign.codePointAt(0)));
  const variable = `${/^\d/.test(spelled) ? "_" : ""}${spelled}_${suffix}`;
  return [yaml(camera, entry(`\${${variable}}`)), `${FOR_FILE} Set ${variable} to ${meaning}.`];
}

/** A `--cameras` file with this one camera. The server reads several of them in one file too. */
function yaml(camera, settings) {
  const lines = Object.entries(settings).flatMap(([key, value]) =>
    isMapping(value)
      ? [`${key}:`, ...Object.entries(value).map((one) => `  ${pair(one)}`)]
      : pair([key, value]),
  );
  return ["cameras:", `  ${yamlValue(camera)}:`, ...lines.map((line) => `    ${line}`), ""].join(
    "\n",
  );
}

const isMapping = (value) => value instanceof Object && !Array.isArray(value);
const pair = ([key, value]) => `${yamlValue(key)}: ${yamlValue(value)}`;

function yamlValue(value) {
  if (Array.isArray(value)) return `[${value.map(yamlValue).join(", ")}]`;
  if (isMapping(value)) return `{${Object.entries(value).map(pair).join(", ")}}`;
  const isWord = /^(?!null$)([a-z][\w-]*|\d+x\d+)$/i.test(value);
  return isWord ? `${value}` : JSON.stringify(value);
}
