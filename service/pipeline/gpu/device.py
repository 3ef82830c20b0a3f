"""Puts a GPU's parts together: lanes, decoders, and the way up for pictures from the CPU."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.build.loading import load_runners
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import Stream
from yoloserve.plugins.errors import OutOfGpuMemory

from ...imaging.resize import to_input
from ...imaging.tiling import Window
from ...settings import Preprocess
from ..device import Device
from . import comparison
from .decoder import GpuDecoder
from .lane import GpuLane
from .memory import Block, PictureMemory
from .nvjpeg import NvJpegError, require_library
from .picture import GpuPicture

DECODERS = 2  # one's batch is in the hardware while the other does its Python


class GpuDevice(Device):
    def __init__(
        self,
        model: Model,
        backend: Backend,
        options: Options,
        preprocess: Preprocess,
        fallbacks: Fallbacks,
        gpu_share: float = 1,
    ) -> None:
        if preprocess == "gpu":
            _require_decoder_library()
        assert backend.name != "cpu"
        gpu = backend.gpus[0]
        self._model = model
        self._gpu = gpu
        self._fallbacks = fallbacks
        # A second lane keeps the GPU busy while the first does its Python. With three processes
        # or more the others do that, and its memory is saved.
        lane_count = 2 if gpu_share > 1 / 3 else 1
        loaded = load_runners(model, options, gpu, lane_count, fallbacks, backend.name)
        self.precision = loaded.precision
        self.plugins = loaded.plugins
        self.batch_sizes = loaded.runners[0].batch_sizes
        self.preprocess = "opencv" if preprocess == "opencv" else "gpu"
        # A batch in each lane and in each decoder, and as many again that wait.
        self.images_ahead = 2 * (lane_count + DECODERS) * max(self.batch_sizes[-1], 8)
        planes = model.channels * model.height * model.width
        self.view_bytes = 4 * planes if preprocess == "opencv" else 0

        with ExitStack() as opened:
            for runner in loaded.runners:
                opened.enter_context(runner)
            self._uploads = opened.enter_context(Stream())
            self._pictures = opened.enter_context(closing(PictureMemory(self._uploads)))
            lanes = [GpuLane(model, runner) for runner in loaded.runners]
            for lane in lanes:
                comparison.check_lane(lane, model, self.place)
            self.lanes = lanes
            self.jpeg_decoders = [] if preprocess == "opencv" else self._decoders(lanes[0], opened)
            self._opened = opened.pop_all()

    def _decoders(self, lane: GpuLane, opened: ExitStack) -> list[GpuDecoder]:
        try:
            decoders = [
                opened.enter_context(closing(GpuDecoder(self._gpu, self._pictures)))
                for _ in range(DECODERS)
            ]
            for decoder in decoders:
                comparison.check_decoder(decoder, lane, self._model)
        except NvJpegError as error:
            self._fallbacks.report("no_gpu_decoder", f"the CPU decodes all images, as {error}")
            return []
        return decoders

    def place(self, picture: np.ndarray, windows: Sequence[Window]) -> Sequence[GpuPicture | Block]:
        self._gpu.activate_once()
        if self.preprocess == "gpu":
            try:
                height, width, channels = picture.shape
                whole = GpuPicture.dense(self._upload(picture), width, height, channels)
                return [whole.crop(window) for window in windows]
            except OutOfGpuMemory:
                self._fallbacks.report(
                    "resize_on_cpu",
                    "the CPU resizes a picture for which the GPU lacks the memory; /metrics "
                    "counts further ones",
                )
        return [self._upload(to_input(window.crop(picture), self._model)) for window in windows]

    def _upload(self, array: np.ndarray) -> Block:
        block = self._pictures.take(array.nbytes)
        self._uploads.upload(block.tensor, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        self._uploads.wait()
        return block

    def close(self) -> None:
        self._gpu.activate()
        self._opened.close()


def _require_decoder_library() -> None:
    try:
        require_library()
    except NvJpegError as error:
        raise EngineError(f"cannot decode on the GPU: {error}. Use --preprocess auto.") from None
