"""Detection of duplicated rows and columns, which nearest-neighbour resampling leaves behind."""

import numpy as np

MAX_RUN_LENGTH = 10  # The most copies of one row that are recognized.
STEEP_QUANTA = 3.5  # Below this step between cells, rounding alone makes neighbours equal.
MIN_DUPLICATE_FRACTION = 0.04
MIN_DUPLICATE_COUNT = 40


def has_duplicated_rows(samples: np.ndarray, quantum: float) -> bool:
    """Return whether many pairs of adjacent cells equal the pair above them.

    Reprojection rotates the grid, so that a duplicate may span only a few cells of a row. Water and terraces also
    have equal cells, so a pair counts only with a steep step within it, and others above and below it.
    """
    steps, steep_step = np.diff(samples, axis=1), STEEP_QUANTA * quantum
    steep_counts = np.cumsum(abs(steps[..., 1:]) > steep_step, 1, np.int16)
    has_steep_step = steep_counts[:, MAX_RUN_LENGTH:] > steep_counts[:, :-MAX_RUN_LENGTH]
    interior = slice(MAX_RUN_LENGTH + 1, -MAX_RUN_LENGTH)
    mask = abs(np.diff(samples[:, 1:][:, interior])) > steep_step
    mask &= has_steep_step[:, : -MAX_RUN_LENGTH - 1] & has_steep_step[:, MAX_RUN_LENGTH + 1 :]
    left, right = (np.rint(side[:, interior][mask] / quantum) for side in (steps[..., :-1], steps[..., 1:]))
    shared_steps = abs(left[left == right])
    # By chance, a shared step of zero is about as frequent as one of plus one quantum, or one of minus one.
    excess_count = np.sum(shared_steps == 0) - np.sum(shared_steps == 1) / 2
    return bool(excess_count >= max(MIN_DUPLICATE_COUNT, MIN_DUPLICATE_FRACTION * len(left)))


def find_duplicated_axes(samples: np.ndarray, quantum: float | None) -> list[str]:
    """Return those of "rows" and "columns" that have duplicates in `samples` (count, height, width)."""
    steps = abs(np.diff(samples))
    quantum = quantum or float(steps.min(initial=np.inf, where=steps > 0))
    return [name for name, view in (("rows", samples), ("columns", samples.mT)) if has_duplicated_rows(view, quantum)]
