"""Decodes an opened video into frames, each with its number and its time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from fractions import Fraction
from itertools import islice, takewhile
from threading import Event

import av
from av.codec import Capabilities
from av.container import InputContainer

from ..errors import RequestError, Unsupported
from . import mjpeg
from .limits import check_size, decode_within
from .pictures import orientation_of, pixel_aspect
from .timing import AnyFrame, Clock, Extent

USUAL_RATE = Fraction(25)  # for a stream that states none
FILLER_PTS = 2**62


class Video:
    """The main video stream of a container. `name` is for messages, and holds no password.

    Once any thread has set `cancelled`, reading raises CancelledError at the next packet.
    `why_incomplete` tells of parts that could not be fetched, which FFmpeg skips without a word.
    One that `is_live` is read through `cameras/stream.py`, and not through `packets`. One that
    `is_stored` is the user's own and all there, so it may be read far ahead.
    """

    def __init__(
        self,
        container: InputContainer,
        name: str,
        max_pixels: int,
        is_live: bool = False,
        cancelled: Event | None = None,
        why_incomplete: Callable[[], str | None] = lambda: None,
        is_stored: bool = False,
    ) -> None:
        self.name, self.is_live, self.is_stored = name, is_live, is_stored
        self.cancelled = cancelled or Event()
        self.resources = ExitStack()  # what the container needs for as long as it is open
        self._why_incomplete = why_incomplete
        self.container, self.max_pixels = container, max_pixels
        try:
            self.stream = self._choose_stream()
        except RequestError:
            container.close()
            raise
        self.rate = Fraction(self.stream.guessed_rate or self.stream.average_rate or USUAL_RATE)
        self.format, self.time_base = container.format.name, self.stream.time_base or 1 / self.rate
        self._decoder, aspect = self.stream.codec_context, self.stream.sample_aspect_ratio
        # The container's word overrides the codec's, which may change in mid-stream.
        self._stated_aspect = aspect if aspect != self._decoder.sample_aspect_ratio else None
        self.pixel_aspect = Fraction(1)  # width over height, in the latest frame when upright
        seconds = (container.duration or 0) / av.time_base
        self.expected_frames = self.stream.frames or round(seconds * self.rate) or None
        self._is_cut_short = self._has_begun = False
        self._damaged = 0  # frames

    def _choose_stream(self) -> av.VideoStream:
        is_cover = av.stream.Disposition.attached_pic
        streams = [one for one in self.container.streams.video if not one.disposition & is_cover]
        if not streams or self.container.format.name == "tty":  # FFmpeg would play a .txt file
            raise Unsupported(f"{self.name} holds no video")
        best = self.container.streams.best("video")
        stream = next((one for one in streams if one is best), streams[0])
        if stream.codec_context is None:
            raise Unsupported(
                f"{self.name} has a codec that cannot be decoded; convert it to H.264"
            )
        decoder = stream.codec_context
        check_size(self.name, decoder.width, decoder.height, self.max_pixels)
        decoder.thread_type = "AUTO"
        return stream

    def has_more_frames_than(self, limit: int) -> bool:
        """Counts them without decoding, which uses the video up."""
        return next(islice(self.packets(), limit, None), None) is not None

    def numbered(self, frames: Iterable[AnyFrame]) -> Iterator[tuple[int, float, AnyFrame]]:
        """The frames of `packets`, each with its number from 1 and its seconds since the first.

        After the last it raises, if a file is damaged or cut short.
        """
        number, time = 0, 0.0
        for time, frame in Clock[AnyFrame](self.rate, self.container).timed(frames):
            number, self._has_begun = number + 1, True
            yield number, time, frame
        if cause := self._why_incomplete():
            raise RequestError(f"a part of {self.name} is missing: {cause}")
        if not number:
            raise RequestError(f"{self.name} has no frame that can be decoded")
        if self._is_cut_short:
            raise RequestError(f"{self.name} is cut short after frame {number}, at {time:.2f} s")
        if self._damaged:
            raise RequestError(
                f"{self.name} is damaged or cut short: {number} frames were good, and "
                f"{self._damaged} could not be decoded"
            )

    def note_shape(self, frame: av.VideoFrame) -> None:
        is_turned = orientation_of(frame) > 4
        self.pixel_aspect = self.aspect_of(self._decoder.sample_aspect_ratio, is_turned)

    def aspect_of(self, by_codec: Fraction | None, is_turned: bool) -> Fraction:
        return pixel_aspect(self._stated_aspect or by_codec, is_turned)

    def close(self) -> None:
        self.container.close()
        self.resources.close()

    def decode(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        """All their good frames. Then the decoder is ready for another keyframe.

        Faults before the video's first frame do not count, as it may start between keyframes.
        """
        decoder = self._decoder
        for packet in self._drained(packets):
            try:
                frames = decode_within(self.max_pixels, self.name, decoder, packet)
            except av.FFmpegError:
                self._damaged += self._has_begun
                continue
            for frame in frames:
                if frame.pts == FILLER_PTS:
                    continue
                if frame.is_corrupt:
                    self._damaged += self._has_begun
                else:
                    self._has_begun = True
                    yield frame
        decoder.flush_buffers()
        decoder.skip_frame = "DEFAULT"

    def _drained(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Them, and then what brings out the frames that the decoder holds.

        With threads, a packet's error comes a few packets later. If that is while it drains, PyAV
        drops the error and all further frames. So fillers, which it skips, push the errors out.
        """
        decoder, keyframe = self._decoder, None
        for packet in packets:
            keyframe = packet if packet.is_keyframe else keyframe
            yield packet
        if keyframe is not None and decoder.codec.capabilities & Capabilities.frame_threads:
            decoder.skip_frame, filler = "ALL", av.Packet(bytes(keyframe))
            filler.pts, filler.time_base = FILLER_PTS, self.time_base
            yield from [filler] * (decoder.thread_count - 1)
        drain = av.Packet()
        drain.time_base = self.time_base  # for the frames that it brings out
        yield drain

    def packets(self) -> Iterator[av.Packet]:
        """All but a last one that is incomplete."""
        held: av.Packet | None = None
        previous: av.Packet | None = None
        extent = Extent()
        try:
            # PyAV ends with a null packet for each stream, and may fail at one that came late.
            for packet in takewhile(lambda packet: packet.buffer_ptr, self.container.demux()):
                if self.cancelled.is_set():
                    raise CancelledError
                extent.note(packet, is_video=packet.stream is self.stream)
                if packet.stream is self.stream and packet.size:
                    if held is not None:
                        yield held
                    previous, held = held, packet
            self._is_cut_short = extent.falls_short_of(self.container, self.stream)
        except av.FFmpegError:
            self._is_cut_short = True
        if held is not None and self._is_incomplete(held, previous):
            self._is_cut_short = True
        elif held is not None:
            yield held

    def _is_incomplete(self, last: av.Packet, previous: av.Packet | None) -> bool:
        if self.container.format.name in mjpeg.FORMATS and previous is not None:
            return mjpeg.is_cut(bytes(last), bytes(previous))
        return last.is_corrupt
