import { Regions } from "../lib/regions.js";
import { Clip, isVideo } from "./clip.js";
import { Picture } from "./picture.js";
import { describePicture, Pictures } from "./pictures.js";
import { Source } from "./source.js";

const isPicture = (item) => item instanceof Picture;

/** Files that were opened together. A video is tracked only while it is the one on show. */
export class Files extends Source {
  #items; // each is a Picture, or a video's `file`, `origin` and `regions`
  #chosen = null;
  #pictures;
  #clip = null;

  constructor(changed, files, origin) {
    super(changed);
    this.#items = files.map((file) =>
      isVideo(file) ? { file, origin, regions: new Regions() } : new Picture(file, origin),
    );
    this.#pictures = new Pictures(changed, this.#items.filter(isPicture));
    this.choose(this.#items[0]);
  }

  get scene() {
    const gallery = { items: this.#items, chosen: this.#chosen, describe };
    return { ...this.#shown.scene, gallery: this.#items.length > 1 ? gallery : undefined };
  }

  update() {
    this.#pictures.update();
    this.#clip?.update();
  }

  choose(item) {
    if (item === this.#chosen) return;
    this.#chosen = item;
    this.#clip?.close();
    this.#clip = isPicture(item) ? null : new Clip(this.changed, item);
    if (isPicture(item)) this.#pictures.choose(item);
  }

  cancel() {
    this.#shown.cancel();
  }

  retry() {
    this.#shown.retry();
  }

  close() {
    this.#pictures.close();
    this.#clip?.close();
  }

  get #shown() {
    return this.#clip ?? this.#pictures;
  }
}

function describe(item) {
  return isPicture(item) ? describePicture(item) : { name: item.file.name, badge: "video" };
}
