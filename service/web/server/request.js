// Requests with the key and a time limit. Each kind of failure becomes an `ApiError`.

import { authorization, getKey } from "./key.js";

const SECONDS = 15;
const SLOW_UPLOAD = 250_000; // bytes a second

export class ApiError extends Error {
  /** `status` is 0 if there was no usable reply. `key` is the one that the request carried. */
  constructor(message, { status = 0, key = "" } = {}) {
    super(message);
    Object.assign(this, { status, key });
  }

  /** Whether the same request might succeed later. */
  get passing() {
    return [0, 404, 408, 429].includes(this.status) || this.status >= 500;
  }
}

export const address = (path) => new URL(path, location.origin + location.pathname).href;

/**
 * The options are a `file` to post or a `method` and its `json`, an abort `signal`, the `seconds`
 * to wait for a reply, and a `key` in place of the tab's.
 */
export async function fetchBlob(path, options) {
  const exchange = new Exchange(options);
  const response = await exchange.open(path);
  return { body: await exchange.wait(response.blob()), headers: response.headers };
}

export async function fetchJson(path, options) {
  const { body } = await fetchBlob(path, options);
  return parse(await body.text());
}

/** Yields the lines of a streamed reply as they arrive. */
export async function* fetchLines(path, options) {
  const exchange = new Exchange(options);
  const response = await exchange.open(path);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    while (true) {
      const { done, value } = await exchange.wait(reader.read());
      if (done) return;
      const lines = (unfinished + value).split("\n");
      unfinished = lines.pop();
      for (const line of lines) {
        exchange.signal.throwIfAborted();
        yield line;
      }
    }
  } finally {
    exchange.close();
  }
}

export function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new ApiError("The server's reply is not JSON. A proxy may be in the way.");
  }
}

/** One request and its reply. The time limit holds for each wait, so a stream may last for ever. */
class Exchange {
  #closer = new AbortController();
  #answered = false;

  constructor({ file, method, json, signal, seconds = SECONDS, key = getKey() } = {}) {
    Object.assign(this, { file, json, key, method: method ?? (file ? "POST" : "GET") });
    this.signal = signal ? AbortSignal.any([signal, this.#closer.signal]) : this.#closer.signal;
    this.seconds = seconds + Math.round((file?.size ?? 0) / SLOW_UPLOAD);
  }

  async open(path) {
    const { method, json, key } = this;
    const response = await this.wait(
      fetch(address(path), {
        method,
        headers: { ...authorization(key), ...(json && { "Content-Type": "application/json" }) },
        body: this.file ? this.#form() : JSON.stringify(json),
        signal: this.signal,
        cache: "no-store",
      }),
    );
    this.#answered = true;
    if (response.ok) return response;
    const { status, statusText } = response;
    const reply = await this.wait(response.json().catch(() => null));
    const plain = `The server answered ${status} ${statusText}`.trim() + ".";
    throw new ApiError(typeof reply?.detail === "string" ? reply.detail : plain, { status, key });
  }

  async wait(promise) {
    const late = new ApiError(`The server gave no answer in ${this.seconds} seconds.`);
    const timer = setTimeout(() => this.#closer.abort(late), 1000 * this.seconds);
    try {
      return await promise;
    } catch {
      throw this.signal.aborted ? this.signal.reason : new ApiError(this.#whyBroken());
    } finally {
      clearTimeout(timer);
    }
  }

  close() {
    this.#closer.abort();
  }

  #form() {
    const form = new FormData();
    form.append("image", this.file);
    return form;
  }

  #whyBroken() {
    if (this.#answered) return "The connection broke before the reply was complete.";
    if (this.file) return "The upload failed. The file may be too large, or unreadable.";
    return "The server cannot be reached.";
  }
}
