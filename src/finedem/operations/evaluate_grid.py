"""`evaluate --task grid`: keeps a random sample of a DEM's cells as points, grids them, and scores the other cells."""

import numpy as np
from affine import Affine

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.point_source import ArrayPointSource
from finedem.core.point_stream import PointStream
from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.evaluation.task import Case, Task, TaskOptions
from finedem.operations.grid_surface import GRID_METHODS, SurfaceOptions, compute_surface

DEFAULT_POINT_DENSITY = 0.05
MIN_POINT_COUNT = 10


class GridTask(Task):
    baseline = "tin"
    default_methods = GRID_METHODS
    window_size = 384

    def __init__(self, options: TaskOptions) -> None:
        self.density = DEFAULT_POINT_DENSITY if options.point_density is None else options.point_density
        if not 0 < self.density < 1:
            raise InvalidInputError(f"--point-density must be a fraction between 0 and 1, not {self.density}")
        self.thread_count = options.thread_count
        self.description = f"A random {100 * self.density:g}% of the cells are kept as points; the others are scored."

    def check_method(self, name: str) -> None:
        SurfaceOptions(name)

    def build_case(self, raster: Raster, window: Window, generator: np.random.Generator) -> Case | None:
        reference = raster.read_window(window)
        point_mask = (generator.random(window.shape) < self.density) & np.isfinite(reference)
        rows, columns = np.nonzero(point_mask)
        if len(rows) < MIN_POINT_COUNT or np.linalg.matrix_rank([rows - rows[0], columns - columns[0]]) < 2:
            return None
        height, width = raster.info.cell_size or (1.0, 1.0)
        grid = Grid(window.shape, Affine.scale(width, -height))
        x, y = (columns + 0.5) * width, (rows + 0.5) * -height
        stream = PointStream(ArrayPointSource(x, y, reference[point_mask]).read_chunks)

        def predict_elevation(method: str) -> np.ndarray:
            return compute_surface(stream, grid, SurfaceOptions(method, thread_count=self.thread_count)).elevation

        return Case(reference, draw_nearest_points(reference, point_mask), predict_elevation, ~point_mask)


def draw_nearest_points(reference: np.ndarray, point_mask: np.ndarray) -> np.ndarray:
    """Return each cell's nearest point's elevation. Isolated cells would have no hillshade."""
    from scipy.ndimage import distance_transform_edt

    indices = distance_transform_edt(~point_mask, return_distances=False, return_indices=True)
    return np.where(np.isnan(reference), np.nan, reference[tuple(indices)])


def create_task(options: TaskOptions) -> Task:
    return GridTask(options)
