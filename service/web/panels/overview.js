// A tile for each camera.

import { byId, element, setMessage, setShown, setText, svg } from "../lib/dom.js";
import { linkTo } from "../lib/place.js";
import { rowsOf } from "../lib/rows.js";
import { moment } from "../lib/time.js";
import { gapIn, tilesOf } from "./counts.js";
import { showState } from "./heading.js";
import { blackOut } from "./privacy.js";

const NO_CAMERAS = "This server has no cameras yet.";
const BY_OPTION = "Start it with: yoloserve serve --camera door=rtsp://HOST/stream";

const showTiles = rowsOf(byId("tiles"), tile);

export function show({ layout, roster, placeholder }) {
  const cameras = layout === "overview" ? roster.cameras : [];
  const none = roster?.admin === "off" ? `${NO_CAMERAS} ${BY_OPTION}` : NO_CAMERAS;
  setShown(byId("overview"), layout === "overview");
  setMessage(byId("no-cameras"), cameras ? !cameras.length && none : placeholder);
  showTiles(cameras ?? [], roster?.isCurrent);
}

function tile() {
  const image = element("img", { alt: "", draggable: false });
  const masks = svg("svg", { class: "privacy", preserveAspectRatio: "xMidYMid meet" });
  const stamp = element("span", { className: "stamp" });
  const name = element("h3", {});
  const state = element("span", {});
  const counts = element("dl", {});
  const showCounts = rowsOf(counts, count);
  const period = element("small", { className: "muted" });
  const trouble = element("small", { className: "trouble" });
  const unsaved = element("small", { className: "badge unsaved" }, "unsaved changes");
  const link = element(
    "a",
    { className: "card" },
    element("div", { className: "thumbnail" }, image, masks, stamp),
    element("div", { className: "spread" }, name, state),
    counts,
    period,
    trouble,
    unsaved,
  );
  return {
    node: element("li", {}, link),
    show(camera, isCurrent) {
      const { status, thumbnail, today, draft } = camera;
      const isLive = isCurrent && status.state === "live";
      const tiles = isCurrent ? tilesOf({ now: camera.counts, today, isBlind: !isLive }) : [];
      link.href = linkTo({ camera: camera.name });
      setText(name, camera.name);
      showState(state, status, isCurrent);
      setShown(image, thumbnail);
      if (thumbnail && image.src !== thumbnail.url) image.src = thumbnail.url;
      image.classList.toggle("frozen", !isLive);
      blackOut(masks, draft);
      setText(
        stamp,
        thumbnail ? `${isLive ? "" : "Last picture: "}${moment(thumbnail.time)}` : "No picture",
      );
      showCounts(tiles);
      setMessage(
        period,
        tiles.length ? today && `Today${gapIn(today)}` : isCurrent && "No lines or zones yet",
      );
      setMessage(trouble, isCurrent && status.error);
      setShown(unsaved, draft.isChanged);
    },
  };
}

function count() {
  const [term, figure] = [element("dt", {}), element("dd", {})];
  return {
    node: element("div", { className: "spread" }, term, figure),
    show({ name, total }) {
      setText(term, name);
      setText(figure, total);
    },
  };
}
