"""`upscale --preview`: hillshades of one window before and after."""

import numpy as np

from finedem.core.grid_mapping import GridMapping, enclose_indices
from finedem.core.orientation import orient_north_up
from finedem.core.raster import METHOD_TAG, Raster
from finedem.core.sampling import sample_windows
from finedem.core.window import Window
from finedem.evaluation.hillshade import compute_hillshade, select_z_factor
from finedem.evaluation.images import PANEL_WIDTH, save_panels
from finedem.io.atomic import PathLike, write_atomically
from finedem.operations.compare_alignment import compute_window_cell_size

CANDIDATE_COUNT = 8
INPUT_CELL_COUNT = 85  # Across the picture: few enough to be seen one by one.


def write_preview(input_raster: Raster, output_raster: Raster, path: PathLike, *, overwrite: bool) -> None:
    """Draw a rugged window of the output beside the input's own cells, as a PNG."""
    source, output = orient_north_up(input_raster), orient_north_up(output_raster)
    scale = (source.info.cell_size or output.shape)[0] / (output.info.cell_size or source.shape)[0]
    size = round(min(max(INPUT_CELL_COUNT * scale, PANEL_WIDTH / 2), 2 * PANEL_WIDTH))
    candidates = sample_windows(output, size, CANDIDATE_COUNT) or [output.window.intersect(Window(0, 0, 1, 1))]
    window = max(candidates, key=lambda window: np.nansum(abs(np.diff(output.read_window(window), 2))))
    elevation = output.read_window(window)
    if source.info.grid and output.info.grid:
        indices = np.stack(np.broadcast_arrays(*GridMapping(output.info.grid, source.info.grid).map_window(window)))
        fine_size = compute_window_cell_size(output.info, window)
    else:
        ratios = np.divide(source.shape, output.shape)
        indices = (np.mgrid[window.slices] + 0.5) * ratios[:, None, None] - 0.5
        fine_size = None
    source_window = enclose_indices(tuple(indices), source.window, 0).expand(1)
    coarse_size = compute_window_cell_size(source.info, source_window) if fine_size else (1.0, 1.0)
    fine_size = fine_size or (source.shape[0] / output.shape[0], source.shape[1] / output.shape[1])
    assert coarse_size is not None
    z_factor = select_z_factor(elevation, fine_size)
    source_window = source_window.intersect(source.window)
    before = compute_hillshade(source.read_window(source_window), coarse_size, z_factor)
    # The NaN border catches the cells outside the input.
    rows, columns = (
        np.nan_to_num(np.round(indices), nan=-2).astype(np.intp) + 1 - np.reshape(source_window[:2], (2, 1, 1))
    )
    before = np.pad(before, 1, constant_values=np.nan)[
        rows.clip(0, len(before) + 1), columns.clip(0, before.shape[1] + 1)
    ]
    method = output.info.tags.get(METHOD_TAG)
    panels = {
        "Before": before,
        f"After: {method}" if method else "After": compute_hillshade(elevation, fine_size, z_factor),
    }
    with write_atomically(path, overwrite=overwrite) as temporary_path:
        save_panels(panels, fine_size, temporary_path)
