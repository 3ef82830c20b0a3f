"""The second half of the start-up comparison: each step of a request, against the CPU's.

The first half, when an engine is built, compares the runner's network with the CPU's. This half
runs at each start. It also spares the first request the wait for kernels and memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from yoloserve.engines.build.comparison import LIMIT, disagreement, probe_pictures
from yoloserve.engines.errors import BackendFailed
from yoloserve.engines.model import Model

from ...imaging.decode import open_image
from ...imaging.nms import select_detections
from ...imaging.resize import to_input
from ...imaging.tiling import Window
from ...query import Query
from ...results import Detections
from .jpeg_decoder import JpegDecoder
from .lane import GpuLane
from .memory import Block
from .nvjpeg import NvJpegError
from .records import Layout, pack_view, record_type

WHOLE, TILE = Window(0, 0, 640, 426), Window(101, 33, 402, 400)
CANDIDATES = 200  # that the NMS is given
# Of any input value, in 0..1. FP16 alone rounds by 0.00025, and builds of OpenCV differ by a level.
RESIZE_LIMITS = {"darknet": 0.002, "opencv": 0.002 + 1 / 255}
DECODER_LIMIT = 2 / 255  # of the mean: JPEG decoders may round otherwise
NMS_SHARE = 0.9  # of detections that must be equal; an overlap at the limit can fall either way


def check_lane(lane: GpuLane, model: Model, upload: Callable[[int, int], Block]) -> None:
    """Raises unless the graph of each batch size resizes, infers and suppresses as it should."""
    # No score in this picture might pass a threshold that was exported with the model.
    model = replace(model, suppression=replace(model.suppression, confidence=0))
    picture, windows = _probe(model, model.channels), [TILE, WHOLE]
    resize_limit = RESIZE_LIMITS[model.input.sampling]
    block = upload(picture.ctypes.data, picture.nbytes)
    run = partial(
        run_views, lane, Layout.dense(*WHOLE[2:], model.channels), block.address, model=model
    )
    inputs = np.stack([to_input(window.crop(picture), model) for window in windows])
    predictions = [lane.runner.run(planes[None])[0] for planes in inputs]
    query = Query(confidence=_threshold(predictions[0], CANDIDATES))
    for size in lane.runner.batch_sizes:
        found = run([(windows[slot % 2], query) for slot in range(size)])
        for slot in {0, size - 1}:
            window, index = windows[slot % 2], slot % 2
            actual = lane.runner.download_predictions(slot)
            expected = select_detections(actual, model, window.width, window.height, query)
            if not np.abs(_input_of(lane, slot) - inputs[index]).max() <= resize_limit:
                raise _disagreement(model, "resize", size)
            if model.int8:  # its rounding makes much of any difference in the input or the batch
                lane.runner.enqueue(size)
                predictions[index] = lane.runner.download_predictions(slot)
            unlikely = actual[:, 4] <= np.float32(query.confidence)  # their classes are left out
            actual[unlikely, 5:] = predictions[index][unlikely, 5:]
            if disagreement([actual[None]], [predictions[index][None]]) > LIMIT:
                raise _disagreement(model, "network", size)
            if not _agree(found[slot], expected):
                raise _disagreement(model, "NMS", size)

    # The kernels have branches that only a request with these options takes.
    low, high = query.confidence, _threshold(predictions[0], CANDIDATES // 4)
    by_class = tuple((class_id, high) for class_id in range(0, len(model.labels), 2))
    for query in (Query(low, agnostic=True), Query(low, class_confidence=by_class)):
        (kept,) = run([(TILE, query)])
        actual = lane.runner.download_predictions(0)
        if not _agree(kept, select_detections(actual, model, TILE.width, TILE.height, query)):
            raise _disagreement(model, "NMS", lane.runner.batch_sizes[0])


class ProbeJpeg(NamedTuple):
    file: np.ndarray
    expected: np.ndarray  # the network's input, by way of the CPU's decoder


def probe_jpeg(model: Model, is_progressive: bool) -> ProbeJpeg:
    options = [cv2.IMWRITE_JPEG_PROGRESSIVE, int(is_progressive)]
    file = cv2.imencode(".jpg", _probe(model, channels=3), options)[1]
    return ProbeJpeg(file, to_input(open_image(file.tobytes()).decode(model.channels), model))


def check_decoder(decoder: JpegDecoder, lane: GpuLane, probe: ProbeJpeg, count: int) -> None:
    """Raises NvJpegError unless a JPEG reaches the network as it would from the CPU's decoder."""
    decoder.open()
    block = decode_copies(decoder, probe, count)[-1]
    if block is None:
        raise NvJpegError("the GPU's decoder refused an ordinary JPEG")
    layout = Layout.dense(WHOLE.width, WHOLE.height, 3)
    run_views(lane, layout, block.address, [(WHOLE, Query(confidence=1))])
    if not np.abs(_input_of(lane, 0) - probe.expected).mean() <= DECODER_LIMIT:
        raise NvJpegError("the GPU's decoder gives other pixels than the CPU's")


def decode_copies(decoder: JpegDecoder, probe: ProbeJpeg, count: int) -> list[Block | None]:
    facts = (probe.file.ctypes.data, probe.file.nbytes, WHOLE.width, WHOLE.height)
    return decoder.decode(*(np.full(count, fact) for fact in facts))


def run_views(
    lane: GpuLane,
    layout: Layout,
    address: int,
    views: Sequence[tuple[Window, Query]],
    model: Model | None = None,
) -> list[Detections | None]:
    """One batch of views of one picture. None stands for one that overflows the GPU's NMS."""
    packed = b"".join(
        pack_view(model or lane.model, query, layout, window) for window, query in views
    )
    records = np.frombuffer(packed, record_type(lane.model))
    lane.launch(records, np.full(len(views), address))
    lane.wait()
    counts, rows, _ = lane.results(len(views))
    parts = np.split(rows, np.maximum(counts, 0).cumsum()[:-1])
    return [
        None if count < 0 else Detections.from_rows(part)
        for count, part in zip(counts, parts, strict=True)
    ]


def _probe(model: Model, channels: int) -> np.ndarray:
    planes = probe_pictures(replace(model, width=160, height=120, channels=channels))[0]
    small = (255 * planes.transpose(1, 2, 0)).astype(np.uint8)
    return cv2.resize(small, (WHOLE.width, WHOLE.height)).reshape(WHOLE.height, WHOLE.width, -1)


def _input_of(lane: GpuLane, slot: int) -> np.ndarray:
    return lane.runner.stream.download(lane.runner.input[slot]).astype(np.float32)


def _threshold(predictions: np.ndarray, candidates: int) -> float:
    """A confidence that about so many pass, even if the model sees nothing in the picture."""
    scores = np.nan_to_num(predictions[:, 4:5] * predictions[:, 5:]).ravel()
    rank = max(0, len(scores) - candidates)
    return float(np.clip(0.99 * np.partition(scores, rank)[rank], 0, 1))


def _agree(actual: Detections | None, expected: Detections) -> bool:
    if actual is None:  # the CPU would do that NMS
        return True
    same = actual.class_ids[:, None] == expected.class_ids
    same &= np.isclose(actual.scores[:, None], expected.scores, rtol=1e-4)
    same &= (np.abs(actual.boxes[:, None] - expected.boxes) < 0.5).all(axis=2)
    return same.any(axis=0).sum() >= NMS_SHARE * max(len(actual), len(expected))


def _disagreement(model: Model, step: str, batch: int) -> BackendFailed:
    return BackendFailed(
        f"{model.name}: the GPU's {step} differs from the CPU's in a batch of {batch}"
    )
