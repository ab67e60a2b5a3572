"""Source types: how a coarse cell's value relates to the terrain under it."""

from dataclasses import dataclass

# The order is that of the upscaler's one-hot input, so it is part of the model file format.
SOURCE_TYPES = ("generic", "area", "point", "antialiased", "srtm1", "srtm3", "copernicus")
RADAR_SOURCE_TYPES = ("srtm1", "srtm3", "copernicus")


@dataclass(frozen=True)
class SourceProfile:
    """What is decided once per raster, so that every tile is processed alike."""

    source_type: str = "generic"
    reason: str = ""
    quantum: float | None = None  # The step of quantized elevations, in their unit.
    notices: tuple[str, ...] = ()
