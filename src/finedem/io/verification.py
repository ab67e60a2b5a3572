"""Checks a closed output. GDAL reports neither the failure of the last buffered write nor a dropped vertical CRS."""

import os
from pathlib import Path
from xml.etree import ElementTree

from finedem.io.gdal_runtime import GdalWriteError, open_dataset, raise_gdal_errors


def verify_output(path: Path, driver: str) -> None:
    for file_path in filter(Path.is_file, path.parent.iterdir()):
        probe_append(file_path)
    if driver in ("GTiff", "COG"):
        verify_blocks(path)


def restore_vertical_crs(path: Path, crs: str | None) -> None:
    """Put `crs` in the .aux.xml sidecar if the format itself did not keep its vertical part."""
    if crs is None or not crs.startswith(("COMPD_CS", "COMPOUNDCRS")):
        return
    with raise_gdal_errors(), open_dataset(path) as dataset:
        if dataset.crs and dataset.crs.to_wkt().startswith(("COMPD_CS", "COMPOUNDCRS")):
            return
    sidecar_path = path.with_name(f"{path.name}.aux.xml")
    root = ElementTree.parse(sidecar_path).getroot() if sidecar_path.exists() else ElementTree.Element("PAMDataset")
    root[:] = [element for element in root if element.tag != "SRS"]
    ElementTree.SubElement(root, "SRS").text = crs
    sidecar_path.write_text(ElementTree.tostring(root, "unicode"), "utf-8")


def probe_append(path: Path) -> None:
    """A file that ran into a full disk, a quota or a size limit cannot grow by a byte: this raises its OSError."""
    size = path.stat().st_size
    with path.open("ab") as file:
        file.write(b"\0")
    os.truncate(path, size)


def verify_blocks(path: Path) -> None:
    """Raise if a block ends past the end of the file. The disk may have been full only for a moment."""
    size = path.stat().st_size
    with raise_gdal_errors(), open_dataset(path) as dataset:
        block_height, block_width = dataset.block_shapes[0]
        for row in range(-(-dataset.height // block_height)):
            for column in range(-(-dataset.width // block_width)):
                items = (dataset.get_tag_item(f"BLOCK_{key}_{column}_{row}", "TIFF", 1) for key in ("OFFSET", "SIZE"))
                if sum(int(item or 0) for item in items) > size:
                    raise GdalWriteError("its last blocks were not stored")
