"""Puts a GPU's parts together: lanes, decoders, and the way up for pictures from the CPU."""

import math
from contextlib import ExitStack, closing

from yoloserve.engines.backends.choice import Backend
from yoloserve.engines.build.loading import load_runners
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.model import Model
from yoloserve.engines.options import Options
from yoloserve.plugins import cuda
from yoloserve.plugins.cuda import Stream

from ...settings import Preprocess
from ..batcher import DeviceInfo
from . import comparison, nvjpeg
from .jpeg_backends import JpegBackends, open_backends
from .jpeg_decoder import JpegDecoder
from .lane import GpuLane
from .memory import Block, PictureMemory

LANES = 2  # one's batch is on the GPU while the other waits for Python


class GpuDevice:
    def __init__(
        self,
        model: Model,
        backend: Backend,
        options: Options,
        preprocess: Preprocess,
        fallbacks: Fallbacks,
    ) -> None:
        if preprocess in ("gpu", "cuda"):
            _require_decoder_library()
        assert backend.name != "cpu"
        self.gpu = backend.gpus[0]
        loaded = load_runners(model, options, self.gpu, LANES, fallbacks, backend.name)
        with ExitStack() as opened:
            for runner in loaded.runners:
                opened.enter_context(runner)
            self._uploads = opened.enter_context(Stream())
            self._pictures = opened.enter_context(closing(PictureMemory(self._uploads)))
            self.lanes = [GpuLane(model, runner) for runner in loaded.runners]
            for lane in self.lanes:
                comparison.check_lane(lane, model, self.upload)

            def new_decoder(kind: nvjpeg.Backend) -> JpegDecoder:
                return opened.enter_context(closing(JpegDecoder(self.gpu, self._pictures, kind)))

            self.decoders = JpegBackends()
            if not (is_on_cpu := preprocess == "opencv"):
                use_hardware = preprocess != "cuda"
                self.decoders = open_backends(new_decoder, self.lanes[0], use_hardware, fallbacks)
            self._opened = opened.pop_all()
        batch_sizes = tuple(loaded.runners[0].batch_sizes)
        self.info = DeviceInfo(
            backend.name,
            loaded.precision,
            # A batch in each lane, as many being decoded, and as many again that wait.
            images_ahead=max(4 * LANES * max(batch_sizes[-1], 8), 3 * self.decoders.most),
            lanes=LANES,
            preprocess="opencv" if is_on_cpu else "gpu",
            plugins=loaded.plugins,
            batch_sizes=batch_sizes,
            view_bytes=4 * math.prod(model.input_shape) if is_on_cpu else 0,
            jpeg_decoder=self.decoders.kind,
        )

    def upload(self, address: int, size: int) -> Block:
        """A copy of the host's bytes there, which any stream may read."""
        self.gpu.activate_once()
        block = self._pictures.take(size)
        cuda.copy(block.address, address, size, self._uploads.handle)
        self._uploads.wait()
        return block

    def close(self) -> None:
        self.gpu.activate()
        self._opened.close()


def _require_decoder_library() -> None:
    try:
        nvjpeg.require_library()
    except nvjpeg.NvJpegError as error:
        raise EngineError(f"cannot decode on the GPU: {error}. Use --preprocess auto.") from None
