"""Pictures in a GPU's memory. Cropping and turning one copy nothing."""

from dataclasses import dataclass

from ...imaging.tiling import Window
from .memory import Block


@dataclass(slots=True)
class GpuPicture:
    """Pixels of 1 or 3 bytes, with strides as NumPy has them."""

    memory: Block  # held, so that it is not freed
    address: int  # of the top left pixel
    width: int
    height: int
    channels: int
    pixel_step: int  # bytes to the next pixel on the right; either step may be negative
    row_step: int

    @classmethod
    def dense(cls, memory: Block, width: int, height: int, channels: int) -> "GpuPicture":
        return cls(memory, memory.address, width, height, channels, channels, width * channels)

    def crop(self, window: Window) -> "GpuPicture":
        address = self.address + window.top * self.row_step + window.left * self.pixel_step
        return GpuPicture(
            self.memory,
            address,
            window.width,
            window.height,
            self.channels,
            self.pixel_step,
            self.row_step,
        )

    def turn_upright(self, orientation: int) -> None:
        """By the value of an EXIF orientation tag."""
        if orientation in (5, 6, 7, 8):
            self.width, self.height = self.height, self.width
            self.pixel_step, self.row_step = self.row_step, self.pixel_step
        if orientation in (2, 3, 6, 7):
            self.address += (self.width - 1) * self.pixel_step
            self.pixel_step = -self.pixel_step
        if orientation in (3, 4, 7, 8):
            self.address += (self.height - 1) * self.row_step
            self.row_step = -self.row_step
