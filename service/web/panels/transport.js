// The controls of a video file's player.

import { byId, setShown, setText } from "../lib/dom.js";

const position = byId("position");

let player = null;

export function onChange(changed) {
  byId("play").addEventListener("click", () => {
    player.toggle();
    changed();
  });
  position.addEventListener("input", () => {
    player.playing = false;
    player.seek(position.valueAsNumber - 1);
    changed();
  });
}

export function show(next) {
  player = next;
  setShown(byId("transport"), player && (player.frame || !player.complete));
  if (!player) return;
  const { frame, frames, playing } = player;
  setText(byId("play"), playing ? "Pause" : "Play");
  position.max = Math.max(1, frames.length);
  position.value = player.index + 1;
  setText(byId("clock"), `${clock(frame?.time)} / ${clock(frames.at(-1)?.time)}`);
}

function clock(seconds = 0) {
  const tenths = Math.floor(10 * seconds);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}
