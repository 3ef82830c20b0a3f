import { isSame, merged } from "../lib/json.js";
import { stored } from "../lib/storage.js";
import { GROUPS, Setup } from "./setup.js";

const drafts = new Map(); // by camera, so that they outlast a visit to the rest of the page

export function draftOf(name) {
  if (!drafts.has(name)) drafts.set(name, new Draft(name));
  return drafts.get(name);
}

/** A camera's settings with the user's changes, which the browser keeps until they are saved. */
class Draft extends Setup {
  saved = new Setup();
  address = ""; // a new one. It may hold a password, so it is never stored
  #storage;
  #kept;

  constructor(name) {
    super();
    this.#storage = stored("localStorage", `draft ${name}`);
    this.#kept = this.#storage.read();
    const [saved, mine] = JSON.parse(this.#kept || "[{}, {}]");
    this.saved.load(saved);
    this.load(mine);
  }

  get isChanged() {
    return Boolean(this.address) || !isSame(this.settings, this.saved.settings);
  }

  /** Takes the server's settings. Others' changes are kept, where the user has made none. */
  follow(settings) {
    const theirs = new Setup().load(settings);
    const size = theirs.size ?? this.size;
    if (size) for (const setup of [this, this.saved, theirs]) setup.resize(size);
    if (isSame(theirs.settings, this.saved.settings)) return;
    this.load(merged(this.saved.settings, this.settings, theirs.settings, GROUPS));
    this.size = size;
    this.saved = theirs;
    this.keep();
  }

  /** `send` resolves to the server's new settings. Changes that are made meanwhile stay. */
  async save(send) {
    const { settings, address } = this;
    const accepted = await send(address ? { url: address, ...settings } : settings);
    if (this.address === address) this.address = "";
    this.saved = new Setup().load(settings);
    this.follow(accepted);
    this.keep();
  }

  discard() {
    const { size } = this;
    this.load(this.saved.settings);
    Object.assign(this, { size, address: "" });
    this.keep();
  }

  /** It writes only a change, so that a tab which just watches leaves another's draft alone. */
  keep() {
    const both = [this.saved.settings, this.settings];
    const text = isSame(...both) ? "" : JSON.stringify(both);
    if (text !== this.#kept) this.#storage.write(text);
    this.#kept = text;
  }
}
