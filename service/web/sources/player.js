import { byId } from "../lib/dom.js";

const HEAD_START = 1; // seconds of results that it waits for, once it has run out
const INTO_FRAME = 0.002; // a browser may round a frame's own time down to the frame before
const LONGEST_FRAME = 1; // seconds, by a file's header
const LOOKS = 120; // paints after a seek, for each of which the frame on show is checked

const video = byId("video");
const pausedFrame = byId("paused-frame");

/**
 * Plays a video file in step with its frames' results, and waits where they have yet to come. If
 * the browser cannot play the file, it steps through the results by its own clock.
 */
export class Player {
  frames = [];
  complete = false; // no more frames will come
  playing = true;
  playable = null; // until the browser has tried
  index = 0; // of the frame on show
  #time = 0; // since the first frame, as in the results
  #origin = 0; // the browser's time for the first frame
  #moving = false;
  #looksLeft = 0;
  #closer = new AbortController();

  constructor(file, changed) {
    this.changed = changed;
    const options = { signal: this.#closer.signal, once: true };
    video.addEventListener("loadeddata", () => this.#awaitFirstFrame(), options);
    video.addEventListener("error", () => this.#loaded(false), options);
    video.addEventListener("seeked", cover, { signal: options.signal });
    video.src = URL.createObjectURL(file);
    this.#coverWhilePaused();
    this.#tick(performance.now(), performance.now(), 0);
  }

  get frame() {
    return this.frames[this.index];
  }

  get view() {
    return this.playable && { video, width: video.videoWidth, height: video.videoHeight };
  }

  /** Forgets the results, and waits at the start for new ones. */
  reset() {
    Object.assign(this, { frames: [], complete: false, playing: true });
    this.seek(0);
  }

  toggle() {
    if (!this.playing && this.complete && this.#isAtLastFrame()) this.seek(0);
    this.playing = !this.playing;
  }

  /**
   * It pauses first. A playing video runs on as soon as the seek ends, and Chromium ignores a
   * second seek to the same time while the first is under way, so the next frame could stay.
   */
  seek(index) {
    this.#moving = false;
    this.#looksLeft = LOOKS;
    video.pause();
    this.index = Math.max(0, Math.min(index, this.frames.length - 1));
    this.#time = this.frame?.time ?? 0;
    if (this.playable) video.currentTime = this.#origin + this.#time + INTO_FRAME;
  }

  close() {
    this.#closer.abort();
    URL.revokeObjectURL(video.src);
    video.removeAttribute("src");
    video.load();
    uncover();
  }

  /**
   * After a seek that ends playback, Chromium now and then leaves the frame before it on the
   * screen, although the element holds the right one. So a copy of a paused frame covers the video.
   * This callback may miss the last of several quick seeks, so each seek makes a copy too.
   */
  #coverWhilePaused() {
    video.requestVideoFrameCallback?.(() => {
      if (this.#closer.signal.aborted) return;
      cover();
      this.#coverWhilePaused();
    });
  }

  /**
   * Chromium takes each frame of an MKV file to last as long as its header says. Where frames come
   * faster than that they overlap, and a seek to one of them lands on an earlier one. So this steps
   * on until the right frame shows. Just after a seek the element may still hold the old frame, so
   * one look is not enough, and a step too many is taken back.
   */
  #stepTowardsFrame() {
    if (this.#moving || video.seeking || !this.playable || !this.frame || !this.#looksLeft) return;
    this.#looksLeft--;
    const { time } = this.frame;
    const gapBefore = time - (this.frames[this.index - 1]?.time ?? -Infinity);
    const gapAfter = (this.frames[this.index + 1]?.time ?? Infinity) - time;
    const start = this.#origin + time;
    const error = (shownFrameTime() ?? start) - start;
    if (error > -gapBefore / 2 && error < gapAfter / 2) return;
    const step = Math.max(Math.min(gapBefore, gapAfter) / 2, INTO_FRAME);
    const next = video.currentTime - Math.sign(error) * step;
    const limit = Math.min(start + LONGEST_FRAME, video.duration);
    if (next > start && next < limit) video.currentTime = next;
  }

  /** Chromium may fire `loadeddata` a moment before the first frame can be read. */
  #awaitFirstFrame() {
    if (this.#closer.signal.aborted || this.playable !== null) return;
    const playable = video.videoWidth > 0;
    if (playable && window.VideoFrame && shownFrameTime() === null) {
      requestAnimationFrame(() => this.#awaitFirstFrame());
    } else this.#loaded(playable);
  }

  #loaded(playable) {
    this.playable = playable;
    this.#origin = playable ? firstFrameTime() : 0;
    this.seek(this.index);
    this.changed();
  }

  #isAtLastFrame() {
    return this.index >= this.frames.length - 1;
  }

  /** The page is drawn from here, so at most once for each paint, however fast results come. */
  #tick(now, before, knownFrames) {
    if (this.#closer.signal.aborted) return;
    const [index, playing, count] = [this.index, this.playing, this.frames.length];
    if (this.#moving && this.playing) this.#advance((now - before) / 1000);
    if (this.complete && this.#isAtLastFrame()) this.playing = false;
    this.#move(this.playing && this.playable !== null && this.#hasResultsAhead());
    this.#stepTowardsFrame();
    if (index !== this.index || playing !== this.playing || count !== knownFrames) this.changed();
    requestAnimationFrame((next) => this.#tick(next, now, count));
  }

  #advance(seconds) {
    if (!this.playable) this.#time += seconds;
    else this.#time = video.ended ? Infinity : video.currentTime - this.#origin;
    while (this.frames[this.index + 1]?.time <= this.#time) this.index++;
  }

  #hasResultsAhead() {
    if (this.#isAtLastFrame()) return false;
    return this.#moving || this.complete || this.frames.at(-1).time - this.#time > HEAD_START;
  }

  #move(moving) {
    if (moving === this.#moving) return;
    this.#moving = moving;
    if (!moving) {
      this.seek(this.index); // it may have run on past the frame that the boxes belong to
    } else if (this.playable) {
      uncover();
      video.play().catch(() => {}); // it rejects if it is paused first
    }
  }
}

function cover() {
  if (!video.paused) return;
  Object.assign(pausedFrame, { width: video.videoWidth, height: video.videoHeight });
  pausedFrame.getContext("2d").drawImage(video, 0, 0);
}

function uncover() {
  pausedFrame.width = 0;
}

/** A file's clock need not start at 0. Chromium's `currentTime` may start there all the same. */
function firstFrameTime() {
  return Math.max(shownFrameTime() ?? 0, video.currentTime);
}

function shownFrameTime() {
  try {
    const frame = new VideoFrame(video);
    const seconds = frame.timestamp / 1e6;
    frame.close();
    return seconds;
  } catch {
    return null; // there is no frame yet, or the browser lacks WebCodecs
  }
}
