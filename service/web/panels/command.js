// The curl command that does what the page did, and the JSON reply.

import { copyButton } from "../lib/clipboard.js";
import { byId, setMessage, setShown, setText } from "../lib/dom.js";
import { save } from "../lib/files.js";
import { getKey } from "../server/key.js";
import { curlCommand } from "./curl.js";

const saveInput = byId("save-input");

let shownReply;

byId("curl-title").after(copyButton("Copy command", byId("curl")));
byId("json").before(copyButton("Copy JSON", byId("json")));

export function show({ request, reply, regions }) {
  const { file, origin } = request;
  setText(byId("curl"), curlCommand(request));

  const needs = [];
  if (file && origin !== "sample") needs.push(`Run it in the folder that holds ${file.name}.`);
  if (getKey()) needs.push("Set YOLOSERVE_API_KEY to the key first.");
  setMessage(byId("curl-needs"), needs.join(" "));
  // The file shows what a privacy mask hides.
  const isOffered = origin === "memory" && !regions?.privacyMasks.length;
  setMessage(saveInput, isOffered && `Save ${file.name}`);
  saveInput.onclick = () => save(file);

  setShown(byId("reply"), reply);
  if (reply !== shownReply) setText(byId("json"), reply ? JSON.stringify(reply, null, 2) : "");
  shownReply = reply;
}
