import { byId } from "../lib/dom.js";
import { nextPaint, sleep } from "../lib/time.js";
import * as settings from "../panels/settings.js";
import * as api from "../server/api.js";
import { attempt, isUp } from "../server/connection.js";
import { Picture } from "./picture.js";
import { Source } from "./source.js";

const PAUSE_AFTER_ERROR_MS = 1000;
const WANTED = { video: { facingMode: "environment", width: { ideal: 1280 } } };
const REASONS = {
  NotAllowedError: "The webcam was refused. Allow it in the browser's site settings.",
  NotFoundError: "No webcam was found.",
  NotReadableError: "The webcam could not start. Another program may be using it.",
};

const video = byId("video");
const canvas = document.createElement("canvas");

/** Asks the user for the webcam, and resolves to its stream. */
export async function askForWebcam() {
  if (!isSecureContext) {
    const port = location.port || 80;
    throw new Error(
      "Browsers allow the webcam only over HTTPS or on localhost. Serve this page over HTTPS, or " +
        `run “ssh -L 8000:localhost:${port} ${location.hostname}” and open http://localhost:8000.`,
    );
  }
  try {
    return await navigator.mediaDevices.getUserMedia(WANTED);
  } catch (error) {
    throw new Error(REASONS[error.name] ?? `The webcam could not start: ${error.message}`);
  }
}

/** The webcam of the user's own computer. A frame is sent when the one before has its answer. */
export class Webcam extends Source {
  latest = null; // a Picture
  #stream;
  #closer = new AbortController();

  constructor(changed, stream) {
    super(changed);
    this.#stream = stream;
    video.srcObject = stream;
    video.play().catch(() => {}); // it rejects if the webcam is stopped first
    this.#run();
  }

  get scene() {
    const view = hasPicture() && { video, width: video.videoWidth, height: video.videoHeight };
    const placeholder = "Starting the webcam…";
    return { ...super.scene, ...this.latest?.scene, name: "Webcam", view, placeholder, live: true };
  }

  close() {
    this.#closer.abort();
    for (const track of this.#stream.getTracks()) track.stop();
    video.srcObject = null;
  }

  async #run() {
    while (!this.#closer.signal.aborted) {
      if (isUp() && hasPicture()) await this.#detect();
      else this.latest?.settle(null, {}); // or old boxes would stand on a moving picture
      this.changed();
      if (this.latest?.error || !isUp()) await sleep(PAUSE_AFTER_ERROR_MS);
      await nextPaint();
    }
  }

  async #detect() {
    const { signal } = this.#closer;
    const frame = new Picture(await capture(), "memory");
    const [query, stamp] = [settings.query(), settings.stamp()];
    frame.settle(stamp, (await attempt(() => api.detect(frame.file, query, signal), signal)) ?? {});
    this.latest = frame;
  }
}

const hasPicture = () => video.readyState >= video.HAVE_CURRENT_DATA && video.videoWidth > 0;

async function capture() {
  canvas.width = video.videoWidth;
  canvas.height = video.videoHeight;
  canvas.getContext("2d").drawImage(video, 0, 0);
  const type = "image/jpeg";
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, type, 0.85));
  return new File([blob], "webcam.jpg", { type });
}
