"""A band of any raster that GDAL opens."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from finedem.core.errors import InvalidInputError
from finedem.core.limits import MAX_BLOCK_CELL_COUNT, check_memory
from finedem.core.window import Window
from finedem.io.band import ReadOptions, StoredBand, check_band_index
from finedem.io.gdal_runtime import (
    GDAL_ERRORS,
    collect_gdal_messages,
    configure_gdal,
    describe_error,
    limit_block_cache,
    open_dataset,
)
from finedem.io.metadata import describe_dataset
from finedem.io.paths import choose_layer

CACHED_ROW_COUNT = 1024  # A row of tiles with its halo. With fewer, each tile decodes the full-width strips again.
# These drivers read past the end of a truncated file as zeros.
RAW_DRIVERS = ("ENVI", "EHdr", "GenBin", "PAux", "ERS", "RRASTER", "ISCE", "ROI_PAC", "GTX", "BT", "ISIS3", "VICAR")
COLOUR_CHANNELS = {ColorInterp.red, ColorInterp.green, ColorInterp.blue}


class GdalBand(StoredBand):
    """A GDAL handle is not thread-safe, so each read borrows one from a pool."""

    def __init__(self, dataset_name: str, name: str, options: ReadOptions) -> None:
        self.dataset_name, self.bidx, self.encoding = dataset_name, options.bidx, options.encoding
        self.idle_datasets: list[Any] = []
        self.cache_limit: ExitStack | None = None
        with collect_gdal_messages() as messages:
            dataset = open_dataset(dataset_name)
            notices: tuple[str, ...] = ()
            if dataset.subdatasets and (dataset.count == 0 or options.variable):
                layers = {re.split(r":/*", layer)[-1].strip('"'): layer for layer in dataset.subdatasets}
                layer = choose_layer(name, list(layers), options.variable)
                if options.variable is None and len(layers) > 1:
                    notices = (f"{name} has {len(layers)} variables: reading {layer!r} (--variable selects another)",)
                self.dataset_name = layers[layer]
                dataset = open_dataset(self.dataset_name)
            elif options.variable not in (None, *list_layer_names(dataset)):
                raise InvalidInputError(f"{name} has no variable {options.variable!r}: omit --variable, or use --bidx")
            check_band_index(name, self.bidx, dataset.count)
            if not options.is_template:
                check_dataset(dataset, name, options)
            info = describe_dataset(dataset, name, self.bidx)
            self.info = replace(info, notices=notices + info.notices)
            self.read_layout(dataset)
        # libtiff skips a tag that it cannot read, and with it the CRS or the nodata value.
        if warning := next((text for text in messages.warnings if "IO error during reading" in text), None):
            raise InvalidInputError(f"{name} is truncated ({warning}): copy or download it again")
        self.idle_datasets.append(dataset)

    def read_layout(self, dataset: Any) -> None:
        index = self.bidx - 1
        stored_dtype = np.dtype(dataset.dtypes[index])
        self.shape = dataset.shape
        self.dtype = np.dtype(np.float32 if np.can_cast(stored_dtype, np.float32) else np.float64)
        if self.encoding is None:
            self.nodata = dataset.nodatavals[index]
            self.scale, self.offset = dataset.scales[index], dataset.offsets[index]
        # GDAL's own mask ignores an alpha band that is not 8 or 16 bits, or that comes with a nodata value.
        self.alpha_bidx = dataset.count if dataset.colorinterp[-1] == ColorInterp.alpha else None
        self.has_mask = not {MaskFlags.all_valid, MaskFlags.nodata, MaskFlags.alpha} & {*dataset.mask_flag_enums[index]}
        self.configure_read = configure_gdal if dataset.driver == "PNG" else nullcontext  # Others need no option.
        block_height, block_width = dataset.block_shapes[index]
        is_tiled = block_width < self.shape[1] and block_height < self.shape[0]
        # Handles share no cached blocks, so several of them would each decode every strip.
        self.read_lock = nullcontext() if is_tiled else threading.Lock()
        row_count = 0 if is_tiled and dataset.driver != "VRT" else min(CACHED_ROW_COUNT + block_height, self.shape[0])
        row_count = self.shape[0] if block_height == self.shape[0] else row_count
        self.cache_byte_count = row_count * self.shape[1] * stored_dtype.itemsize * dataset.count

    def read_interior(self, window: Window) -> np.ndarray:
        try:
            with self.read_lock, self.borrow_dataset() as dataset, self.configure_read():
                if self.encoding:
                    stored = decode_colours(dataset, window, self.encoding)
                else:
                    stored = dataset.read(self.bidx, window=window.slices, out_dtype=self.dtype)
                if self.alpha_bidx not in (None, self.bidx):
                    stored[dataset.read(self.alpha_bidx, window=window.slices) == 0] = np.nan
                if self.has_mask:
                    stored[dataset.read_masks(self.bidx, window=window.slices) == 0] = np.nan
                return stored
        except GDAL_ERRORS as error:
            raise InvalidInputError(
                f"cannot read {self.info.name} ({describe_error(error)}): it is truncated, damaged or incomplete; "
                "copy or download it again"
            ) from error

    @contextmanager
    def borrow_dataset(self) -> Iterator[Any]:
        if self.cache_limit is None:
            self.cache_limit = cache_limit = ExitStack()
            cache_limit.enter_context(limit_block_cache(self.cache_byte_count))
        try:
            dataset = self.idle_datasets.pop()
        except IndexError:
            with configure_gdal():
                dataset = open_dataset(self.dataset_name)
        try:
            yield dataset
        finally:
            self.idle_datasets.append(dataset)

    def close(self) -> None:
        self.idle_datasets.clear()  # The last reference closes a handle, so one that a thread is reading stays open.
        cache_limit, self.cache_limit = self.cache_limit, None
        if cache_limit:
            cache_limit.close()


def list_layer_names(dataset: Any) -> list[str | None]:
    band_tags = dataset.tags(1) if dataset.count else {}
    return [band_tags.get("NETCDF_VARNAME"), dataset.tags().get("IDENTIFIER")]


def check_dataset(dataset: Any, name: str, options: ReadOptions) -> None:
    if dataset.driver == "GRASSASCIIGrid":
        raise InvalidInputError(f"GDAL would read the voids of {name} as 0: pass the path of a local file or archive")
    dtype_name = dataset.dtypes[options.bidx - 1]
    if dtype_name.startswith("complex"):
        raise InvalidInputError(f"{name} holds {dtype_name} values, not elevations: pass a DEM")
    is_byte = dtype_name == "uint8"
    has_colours = set(dataset.colorinterp) >= COLOUR_CHANNELS and not dtype_name.startswith("float")
    is_colour = has_colours or (is_byte and (dataset.count in (3, 4) or dataset.colorinterp[0] == ColorInterp.palette))
    if is_colour and options.encoding is None:
        raise InvalidInputError(
            f"{name} is a colour image, not a DEM: if it encodes elevations, pass --encoding terrain-rgb or terrarium"
        )
    if options.encoding and not (is_colour and is_byte):
        raise InvalidInputError(f"--encoding {options.encoding} needs an 8-bit colour image, and {name} is not one")
    block_height, block_width = dataset.block_shapes[options.bidx - 1]
    remedy = "rewrite it with gdal_translate -co TILED=YES"
    if block_height * block_width > MAX_BLOCK_CELL_COUNT:
        raise InvalidInputError(
            f"{name} has blocks of {block_height:,} × {block_width:,} cells, past the limit of "
            f"{MAX_BLOCK_CELL_COUNT:,}: {remedy}"
        )
    check_memory(block_height * block_width * np.dtype(dtype_name).itemsize, f"one block of {name}", remedy)
    check_file_size(dataset, name)


def check_file_size(dataset: Any, name: str) -> None:
    """Refuse a truncated file that its driver would pad with zeros."""
    paths = [Path(path) for path in dataset.files] if dataset.driver in (*RAW_DRIVERS, "netCDF") else []
    if not paths or not paths[0].is_file():
        return
    if dataset.driver == "netCDF":
        from finedem.io.netcdf import check_classic_netcdf

        return check_classic_netcdf(paths[0], name)
    structure, header = dataset.tags(ns="IMAGE_STRUCTURE") | dataset.tags(1, "IMAGE_STRUCTURE"), dataset.tags(ns="ENVI")
    if "COMPRESSION" in structure or "NBITS" in structure or header.get("file_compression", "0") != "0":
        return
    cell_byte_count = sum(np.dtype(dtype).itemsize for dtype in dataset.dtypes)
    if paths[0].suffix.lower() == ".flt":  # GDAL infers the type from the file's size: half a file is int16.
        cell_byte_count = max(cell_byte_count, 4)
    expected_size = dataset.height * dataset.width * cell_byte_count + int(header.get("header_offset", 0))
    data_paths = [path for path in paths if path.suffix.lower() not in (".hdr", ".prj", ".xml", ".ers", ".grd", ".aux")]
    if (size := sum(path.stat().st_size for path in data_paths or paths)) < expected_size:
        raise InvalidInputError(
            f"{name} is truncated: it has {size:,} bytes, and its header needs {expected_size:,}; copy it again"
        )


def decode_colours(dataset: Any, window: Window, encoding: str) -> np.ndarray:
    if dataset.count < 3:
        palette = np.zeros((256, 4), np.uint8)
        colormap = dataset.colormap(1)
        palette[list(colormap)] = list(colormap.values())
        channels = np.moveaxis(palette[dataset.read(1, window=window.slices)], -1, 0)
        is_void = channels[3] == 0
    else:
        channels = dataset.read((1, 2, 3), window=window.slices)
        # One channel alone equals nodata in valid cells too.
        is_void = np.logical_and.reduce([channels[index] == dataset.nodatavals[index] for index in range(3)])
    code = channels[0] * 65536.0 + channels[1] * 256.0 + channels[2]
    elevation = code / 10 - 10000 if encoding == "terrain-rgb" else code / 256 - 32768
    return np.where(is_void, np.nan, elevation).astype(np.float32)
