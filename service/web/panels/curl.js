// The words of curl commands, for a POSIX shell.

import { SAMPLE } from "../server/api.js";
import { getKey } from "../server/key.js";
import { address } from "../server/request.js";

export function curlCommand({ route, file, origin }, query) {
  const curl = getKey() ? 'curl -H "Authorization: Bearer $YOLOSERVE_API_KEY"' : "curl";
  const url = shellWord(address(`${route}?${query}`));
  if (origin === "sample") {
    // The user has no such file, so the command fetches it.
    const field = shellWord(`image=@-;filename=${SAMPLE.split("/").pop()}`);
    return `curl -s ${shellWord(address(SAMPLE))} |\n  ${curl} -F ${field} ${url}`;
  }
  return `${curl} -F ${shellWord(`image=@${formFile(file.name)}`)} ${url}`;
}

export function shellWord(text) {
  return /^[\w@=.,:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Inside -F, curl gives commas, semicolons, quotes and a lone dash meanings of its own. */
function formFile(name) {
  if (name === "-") return "./-";
  return /^[\w.-]+$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
}
