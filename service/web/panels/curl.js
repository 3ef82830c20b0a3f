// The words of curl commands, for a POSIX shell.

import { SAMPLE } from "../server/api.js";
import { getKey } from "../server/key.js";
import { address } from "../server/request.js";

export function curlCommand({ route, query, file, origin }) {
  const curl = getKey() ? 'curl -H "Authorization: Bearer $YOLOSERVE_API_KEY"' : "curl";
  const url = shellWord(address(query ? `${route}?${query}` : route));
  if (origin === "sample") {
    // The user has no such file, so the command fetches it.
    const field = shellWord(`image=@-;filename=${SAMPLE.split("/").pop()}`);
    return `curl -s ${shellWord(address(SAMPLE))} |\n  ${curl} -F ${field} ${url}`;
  }
  // With -N, curl prints each line of a stream as it comes.
  if (!file) return `${curl} -N ${url}`;
  if (route === "track") return `${curl} -N --data-binary ${shellWord(`@${path(file)}`)} ${url}`;
  return `${curl} -F ${shellWord(`image=@${formFile(path(file))}`)} ${url}`;
}

export function shellWord(text) {
  return /^[\w@=.,:/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** To curl, a lone dash is standard input. */
const path = ({ name }) => (name === "-" ? "./-" : name);

/** Inside -F, curl gives commas, semicolons and quotes meanings of its own. */
function formFile(name) {
  return /^[\w.-]+$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
}
