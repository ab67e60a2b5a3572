"""Builds the lazy raster that holds a DEM with its voids filled, whether the DEM is a file or an array."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from finedem.core.block_raster import BLOCK_SIZE
from finedem.core.errors import InvalidInputError
from finedem.core.limits import check_memory
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.raster import SOURCE_TYPE_TAG, ArrayRaster, Raster
from finedem.core.sampling import sample_windows
from finedem.core.source_detection import detect_source
from finedem.core.void_index import VoidIndex, scan_block
from finedem.core.void_pyramid import FillSettings, ResidualModel, SplineRaster
from finedem.core.window import Window
from finedem.methods.filler import load_filler
from finedem.tiling import generate_windows, map_windows

FILL_METHODS = ("learned", "spline", "idw")
FILL_METHOD_TAG = "FINEDEM_FILL_METHOD"
DIFFERENCE_TENSION = 100.0  # Nearly a membrane: the difference between two DEMs is too noisy to extrapolate its slope.
IDW_BYTES_PER_CELL = 32


@dataclass(frozen=True)
class FillOptions:
    method: str | os.PathLike[str] = "learned"  # One of FILL_METHODS, or the path of a filler model file.
    fill_exterior: bool = False
    ensemble: bool = False
    threads: int | None = None
    progress: ProgressCallback = ignore_progress

    def __post_init__(self) -> None:
        if self.method_name not in FILL_METHODS and not Path(self.method).is_file():
            raise InvalidInputError(
                f"unknown fill method {os.fspath(self.method)!r}: use {', '.join(FILL_METHODS)} or a model file"
            )
        if self.ensemble and self.method_name in ("spline", "idw"):
            raise InvalidInputError(f"--ensemble needs a learned method, not {self.method_name}")

    @property
    def method_name(self) -> str:
        name = os.fspath(self.method)
        return name.lower() if name.lower() in FILL_METHODS else name

    def load_model(self) -> ResidualModel | None:
        if self.method_name in ("spline", "idw"):
            return None
        return load_filler("filler" if self.method_name == "learned" else Path(self.method), self.ensemble)


class DerivedRaster(Raster):
    def __init__(self, raster: Raster) -> None:
        self.raster, self.shape, self.dtype, self.info = raster, raster.shape, raster.dtype, raster.info


class TargetRaster(DerivedRaster):
    """NaN in the cells to fill, and infinity in the exterior."""

    def __init__(self, raster: Raster, index: VoidIndex, mask: Raster | None) -> None:
        super().__init__(raster)
        self.index, self.mask = index, mask

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = self.raster.read_interior(window)
        if self.index.exterior_cell_count:
            elevation[self.index.read_exterior_mask(window)] = np.inf
        if self.mask is not None:
            elevation[np.nan_to_num(self.mask.read_interior(window)) != 0] = np.nan
        return elevation


class WaterRaster(DerivedRaster):
    """Before a fill, fills the voids that water surrounds. After one, also lifts what it left below water level."""

    def __init__(self, raster: Raster, index: VoidIndex) -> None:
        super().__init__(raster)
        self.index = index

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = self.raster.read_interior(window)
        self.index.apply_water_levels(elevation, window)
        return elevation


class DifferenceRaster(DerivedRaster):
    def __init__(self, raster: Raster, secondary: Raster) -> None:
        super().__init__(raster)
        self.secondary = secondary

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = self.raster.read_interior(window)
        return np.subtract(elevation, self.secondary.read_interior(window), out=elevation, where=np.isfinite(elevation))


class DeltaSurfaceRaster(DerivedRaster):
    """Fills voids with the secondary DEM plus the interpolated difference between the two (Grohman et al., 2006)."""

    def __init__(self, raster: Raster, secondary: Raster) -> None:
        super().__init__(raster)
        settings = FillSettings(tension=DIFFERENCE_TENSION, has_water=False)
        self.secondary, self.difference = secondary, SplineRaster(DifferenceRaster(raster, secondary), settings)

    def read_interior(self, window: Window) -> np.ndarray:
        elevation = self.raster.read_interior(window)
        if (void_mask := np.isnan(elevation)).any():
            secondary = self.secondary.read_interior(window)
            if np.isfinite(secondary[void_mask]).any():
                np.add(secondary, self.difference.read_interior(window), out=elevation, where=void_mask)
        return elevation


class FilledRaster(DerivedRaster):
    """The result. Reading a window computes the blocks that it overlaps."""

    def __init__(self, raster: Raster, targets: Raster, index: VoidIndex, exterior_cell_count: int) -> None:
        super().__init__(raster)
        self.targets, self.exterior_cell_count = targets, exterior_cell_count
        self.void_count, self.filled_cell_count = index.interior_void_count, index.interior_cell_count
        self.notices: tuple[str, ...] = ()

    def read_interior(self, window: Window) -> np.ndarray:
        return self.raster.read_interior(window)

    def read_filled_mask(self, window: Window) -> np.ndarray:
        return np.isnan(self.targets.read_interior(window))


def scan_voids(
    raster: Raster, options: FillOptions, has_exterior: bool, footprints: list[Window] | None = None
) -> VoidIndex:
    blocks, scan = generate_windows(raster.shape, BLOCK_SIZE), partial(scan_block, raster, footprints=footprints)
    scans = dict(map_windows(scan, blocks, options.threads, options.progress, "Finding voids"))
    return VoidIndex(scans, raster.window, has_exterior)


def fill_with_gdal(targets: Raster) -> Raster:
    """Return GDAL's inverse distance weighting, with a search distance that reaches across every void."""
    from rasterio.fill import fillnodata
    from scipy import ndimage

    byte_count = IDW_BYTES_PER_CELL * targets.shape[0] * targets.shape[1]
    check_memory(byte_count, "method idw holds the whole raster, and", "use method learned or spline")
    elevation = targets.read_window(targets.window)
    void_mask, valid_mask = np.isnan(elevation), np.isfinite(elevation)
    boxes = ndimage.find_objects(ndimage.label(void_mask)[0])
    extent = max((np.hypot(*(axis.stop - axis.start for axis in box)) for box in boxes), default=0)
    for distance in (extent + 2, np.hypot(*targets.shape)):  # The second is for masked cells within the exterior.
        if void_mask.any():
            filled = fillnodata(np.where(valid_mask, elevation, np.nan).astype(np.float32), valid_mask, distance)
            np.copyto(elevation, filled, where=void_mask)
            void_mask = np.isnan(elevation)
    return ArrayRaster(elevation, targets.info)


def plan_filling(
    raster: Raster,
    options: FillOptions,
    mask: Raster | None = None,
    secondary: Raster | None = None,
    footprints: list[Window] | None = None,
) -> FilledRaster:
    """Scan the north-up `raster` for voids. `mask` and `secondary` are on its grid; `footprints` are a mosaic's."""
    model, source, notices = options.load_model(), detect_source(raster), []
    index = scan_voids(raster, options, not options.fill_exterior, footprints)
    if not index.has_valid_cells:
        raise InvalidInputError(f"{raster.info.name} has no valid cell: check its nodata value and --bidx")
    targets, original_index = TargetRaster(raster, index, mask), index
    exterior_cell_count = index.exterior_cell_count
    if mask is not None:
        index = scan_voids(targets, options, has_exterior=False)
        exterior_cell_count = index.infinite_cell_count
        if not index.has_valid_cells:
            raise InvalidInputError("the mask marks every valid cell: it must be 0 or nodata in the cells to keep")
        if index.interior_cell_count == original_index.interior_cell_count:
            notices.append("the mask marks no valid cell")

    result: Raster = WaterRaster(targets, index)
    if secondary is not None:
        if not sample_windows(DifferenceRaster(raster, secondary), BLOCK_SIZE, 1):
            raise InvalidInputError(
                f"the secondary DEM shares no valid cell with {raster.info.name}, so it cannot be matched"
            )
        result = DeltaSurfaceRaster(result, secondary)
    if options.method_name == "idw":
        result = fill_with_gdal(result)
    else:
        result = SplineRaster(result, FillSettings(index.slopes, model=model, quantum=source.quantum))
        result = WaterRaster(result, index)

    filled = FilledRaster(result, targets, index, exterior_cell_count)
    tags = {SOURCE_TYPE_TAG: source.source_type, FILL_METHOD_TAG: Path(options.method_name).name}
    filled.info, filled.notices = replace(raster.info, tags={**raster.info.tags, **tags}), tuple(notices)
    return filled
