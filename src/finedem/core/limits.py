"""The stated limits. Each is checked before anything of that size is allocated."""

import os
from numbers import Integral

from finedem.core.errors import InvalidInputError

MAX_SCALE = 1000
MAX_RASTER_SIDE = 2**24  # Cells; the equator at 2.4 m.
MAX_RASTER_CELL_COUNT = 10**12  # The globe at 1 arc-second has 8.4e11 cells.
MAX_BLOCK_CELL_COUNT = 2**29  # GDAL decodes a whole tile or strip to read one cell of it.
MAX_POINT_COUNT = 2 * 10**9
MAX_MODEL_BYTES = 2**30
OUTPUT_BYTES_PER_CELL = 4


def check_scale(scale: int) -> None:
    if not isinstance(scale, Integral) or not 2 <= scale <= MAX_SCALE:
        raise InvalidInputError(f"scale must be an integer from 2 to {MAX_SCALE}, not {scale!r}")


def check_raster_shape(shape: tuple[int, int], subject: str, remedy: str) -> None:
    height, width = (int(size) for size in shape)
    if max(height, width) > MAX_RASTER_SIDE or height * width > MAX_RASTER_CELL_COUNT:
        raise InvalidInputError(
            f"{subject} {height:,} × {width:,} cells, past the limit of {MAX_RASTER_CELL_COUNT:,} cells "
            f"and {MAX_RASTER_SIDE:,} on a side: {remedy}"
        )


def check_output_shape(shape: tuple[int, int], in_memory: bool = False) -> None:
    """Refuse an output past the limits. With `in_memory`, it must also fit in memory as one float32 array."""
    remedy = "choose a coarser resolution or a smaller extent"
    if min(shape) < 1:
        raise InvalidInputError(f"the output would have {shape[0]} × {shape[1]} cells: choose a larger extent")
    check_raster_shape(shape, "the output would have", remedy)
    if in_memory:
        byte_count = int(shape[0]) * int(shape[1]) * OUTPUT_BYTES_PER_CELL
        check_memory(byte_count, f"an output of {shape[0]:,} × {shape[1]:,} cells", remedy)


def check_memory(byte_count: int, subject: str, remedy: str) -> None:
    limit = get_memory_limit()
    if limit is not None and byte_count > limit:
        raise InvalidInputError(
            f"{subject} needs {format_byte_count(byte_count)} of memory, and the limit is "
            f"{format_byte_count(limit)}: {remedy}"
        )


def get_memory_limit() -> int | None:
    """Return the least of physical memory, the control group's limit and the process's limits; None on Windows."""
    if os.name != "posix":
        return None
    import resource
    from pathlib import Path

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    cgroup_path = Path("/sys/fs/cgroup/memory.max")
    if os.access(cgroup_path, os.R_OK) and (text := cgroup_path.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limit for limit in limits if limit > 0)


def format_byte_count(byte_count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if byte_count >= size:
            return f"{byte_count / size:,.1f} {unit}"
    return f"{byte_count / 1e3:,.0f} kB"
