"""`evaluate --task fill`: masks discs of a DEM's valid cells, fills them, and scores those cells."""

import numpy as np
from scipy import ndimage

from finedem.core.errors import InvalidInputError
from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.evaluation.task import Case, Task, TaskOptions
from finedem.operations.fill_array import fill_array
from finedem.operations.fill_plan import FILL_METHODS, FillOptions

DEFAULT_DIAMETERS = (5, 30)
MAX_VOID_SIZE = 1000
VOID_FRACTION = 0.1
CLEARANCE = 3  # The valid cells that remain between a disc and any other void, or the window's edge.
ATTEMPT_COUNT = 2000


def sample_void_mask(valid_mask: np.ndarray, diameters: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Return disjoint discs, with diameters uniform in `diameters`, on up to VOID_FRACTION of the valid cells."""
    distances = ndimage.distance_transform_edt(np.pad(valid_mask, 1))[1:-1, 1:-1]
    candidates = np.argwhere(distances > diameters[0] / 2 + CLEARANCE)
    void_mask, remaining_count = np.zeros(valid_mask.shape, bool), VOID_FRACTION * valid_mask.sum()
    for row, column in generator.choice(candidates, ATTEMPT_COUNT).tolist() if len(candidates) else ():
        radius = generator.uniform(*diameters) / 2
        if distances[row, column] > radius + CLEARANCE:
            box = Window(row, column, 1, 1).expand(int(radius) + CLEARANCE)
            offsets = np.hypot(*np.indices(box.shape) - box.height // 2)
            if not void_mask[box.slices][offsets <= radius + CLEARANCE].any():
                void_mask[box.slices] |= offsets < radius
                if (remaining_count := remaining_count - (offsets < radius).sum()) <= 0:
                    break
    return void_mask


class FillTask(Task):
    baseline = "idw"
    default_methods = FILL_METHODS

    def __init__(self, options: TaskOptions) -> None:
        size = options.void_size
        if size is not None and not 1 <= size <= MAX_VOID_SIZE:
            raise InvalidInputError(f"--void-size must be from 1 to {MAX_VOID_SIZE} cells, not {size}")
        self.diameters = DEFAULT_DIAMETERS if size is None else (size, size)
        self.thread_count, self.window_size = options.thread_count, max(self.window_size, 2 * self.diameters[1])
        diameter = size or "{} to {}".format(*DEFAULT_DIAMETERS)
        self.description = f"Discs {diameter} cells across are removed from the valid cells, filled and scored."

    def check_method(self, name: str) -> None:
        FillOptions(name).load_model()

    def build_case(self, raster: Raster, window: Window, generator: np.random.Generator) -> Case | None:
        reference = raster.read_window(window)
        void_mask = sample_void_mask(np.isfinite(reference), self.diameters, generator)
        if not void_mask.any():
            return None
        dem = np.where(void_mask, np.nan, reference)
        return Case(reference, dem, lambda name: fill_array(dem, method=name, threads=self.thread_count), void_mask)


def create_task(options: TaskOptions) -> Task:
    return FillTask(options)
