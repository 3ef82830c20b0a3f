// The setting to copy, with which `yoloserve track` or a camera counts as the page does.

import { copyButton } from "../lib/clipboard.js";
import { byId, setShown, setText } from "../lib/dom.js";
import { numbers } from "../lib/regions.js";
import { shellWord } from "./curl.js";

const NEW_CAMERA = "camera1";
const FOR_NEW_CAMERA =
  "Put this in a file, and start the server with --cameras FILE.yaml " +
  `--camera ${NEW_CAMERA}=rtsp://HOST/stream.`;
const FOR_CAMERA =
  "Changes here do not reach the server. To count with them, put this in a file, or merge it " +
  "into the one that you have, and start the server again with --cameras FILE.yaml.";

const target = byId("setting-for");

target.after(copyButton("Copy setting", byId("setting")));

export function onChange(changed) {
  target.addEventListener("change", changed);
}

export function show({ regions, options, camera }) {
  if (!regions?.items.length) return;
  const isForTrack = !camera && target.value === "track";
  const text = isForTrack ? flags(options, regions) : yaml(camera ?? NEW_CAMERA, options, regions);
  const use = camera ? FOR_CAMERA : isForTrack ? forTrack(options) : FOR_NEW_CAMERA;
  setShown(target, !camera);
  setText(byId("setting"), text);
  setText(byId("setting-use"), use);
}

/** The command wants the model's file, and the server tells only its name. */
const forTrack = ({ model }) =>
  `Add these to “yoloserve track”, with the --model that the server has as “${model}”.`;

function flags({ model, ...options }, regions) {
  const flag = ([name, value]) => `--${name.replace("_", "-")} ${shellWord(`${value}`)}`;
  return [...Object.entries(options), ...regions.options].map(flag).join(" ");
}

/** A `--cameras` file with this one camera. */
function yaml(camera, options, { size, items }) {
  const lines = Object.entries(options).map(([name, value]) => `${name}: ${yamlValue(value)}`);
  lines.push(`size: ${size.width}x${size.height}`);
  for (const [kind, ofKind] of Map.groupBy(items, (item) => item.kind)) {
    lines.push(`${kind}s:`, ...ofKind.map((item) => `  ${yamlValue(item.name)}: ${entry(item)}`));
  }
  return ["cameras:", `  ${yamlValue(camera)}:`, ...lines.map((line) => `    ${line}`)].join("\n");
}

/** It always names the anchor, as the file that it is merged into may have another default. */
function entry(item) {
  const { anchor, classes } = item;
  const points = yamlValue(numbers(item));
  if (!anchor) return points;
  const only = classes.length ? `, classes: ${yamlValue(classes)}` : "";
  return `{points: ${points}, anchor: ${anchor}${only}}`;
}

function yamlValue(value) {
  if (Array.isArray(value)) return `[${value.map(yamlValue).join(", ")}]`;
  const isWord = /^(?!null$)[a-z][\w-]*$/i.test(value);
  return isWord ? value : JSON.stringify(value);
}
