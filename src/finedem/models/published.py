"""Builds the published systems by name. The defaults are the papers'."""

from finedem.core.errors import InvalidInputError
from finedem.models.cedgan import EncoderDecoder
from finedem.models.edsr import Edsr
from finedem.models.srcnn import Srcnn
from finedem.models.sugan import INCREASING_DILATIONS, PAPER_CHANNELS, SIZE_MULTIPLE, SYMMETRIC_DILATIONS, DilatedUNet
from finedem.models.vdsr import Vdsr
from finedem.models.window_model import (
    RefinementWindowModel,
    SparseWindowModel,
    UpsampledWindowModel,
    WindowConfig,
    WindowModel,
)

PAPER_WIDTH = 64
MAX_SCALE = 8
UNET_IMAGE_SIZE, CEDGAN_IMAGE_SIZE = 256, 32  # In fine cells.
WINDOW_SIZE, OVERLAP = 64, 12  # In coarse cells, for the networks that accept any size.
CEDGAN_OVERLAP = 8  # In fine cells.


def build_published_model(
    name: str,
    scale: int = 3,
    width: int = PAPER_WIDTH,
    max_width: int = 0,
    is_detrended: bool = False,
    overlap: int = 0,
    image_size: int = UNET_IMAGE_SIZE,
) -> WindowModel:
    """`width` is the first layer's channel count. For the U-Nets, `max_width` caps the deeper levels, and
    `image_size` is the side of their input.
    """
    if not 2 <= scale <= MAX_SCALE:
        raise InvalidInputError(f"architecture {name} supports scales 2 to {MAX_SCALE}, not {scale}")
    if image_size < 1 or image_size % SIZE_MULTIPLE:
        raise InvalidInputError(f"image_size must be a positive multiple of {SIZE_MULTIPLE}, not {image_size}")

    def build_window(source_type: str, size: int, default_overlap: int = OVERLAP) -> WindowConfig:
        return WindowConfig(scale, source_type, size, min(overlap or default_overlap, size // 2), is_detrended)

    match name:
        case "gsugan" | "giugan" | "vsugan":
            channels = [count * width // PAPER_WIDTH for count in PAPER_CHANNELS]
            unet = DilatedUNet(
                [min(count, max_width or count) for count in channels],
                INCREASING_DILATIONS if name == "giugan" else SYMMETRIC_DILATIONS,
                is_gated=name != "vsugan",
            )
            window = build_window("point", image_size // scale)
            return SparseWindowModel(unet, window, image_size, has_mask_channel=True)
        case "cedgan":
            size = CEDGAN_IMAGE_SIZE // scale
            window = build_window("point", size, max(size - (CEDGAN_IMAGE_SIZE - CEDGAN_OVERLAP) // scale, 1))
            return SparseWindowModel(EncoderDecoder(width), window, CEDGAN_IMAGE_SIZE, has_mask_channel=False)
        case "edsr":
            return WindowModel(Edsr(scale, width), build_window("point", WINDOW_SIZE))
        case "srcnn":
            return UpsampledWindowModel(Srcnn(width), build_window("antialiased", WINDOW_SIZE))
        case "vdsr":
            return UpsampledWindowModel(Vdsr(width), build_window("antialiased", WINDOW_SIZE))
        case "internal-external":
            return RefinementWindowModel(Vdsr(width), build_window("antialiased", WINDOW_SIZE))
    raise InvalidInputError(f"{name!r} is not a published architecture")
