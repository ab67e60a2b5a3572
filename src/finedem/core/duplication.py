"""Detection of duplicated rows and columns, which nearest-neighbour resampling leaves behind."""

import numpy as np

RUN_LENGTH = 8  # In cells. Reprojection rotates the grid, so a duplicate spans only part of a row.
MIN_DUPLICATE_FRACTION = 0.02
MIN_RUN_COUNT = 8


def measure_duplicated_rows(samples: np.ndarray) -> float:
    """Return the fraction of runs of cells that equal the adjacent row's, counting only those on a cross slope."""
    count, height, width = samples.shape
    run_count = width // RUN_LENGTH
    runs = samples[..., : run_count * RUN_LENGTH].reshape(count, height, run_count, RUN_LENGTH)
    is_valid = np.isfinite(runs).all(-1)
    changed_counts = (runs[:, 1:] != runs[:, :-1]).sum(-1)
    # Water, terraces and a slope along the row also repeat rows, but not between rows that differ in every cell.
    is_changed = (changed_counts >= RUN_LENGTH - 1) & is_valid[:, 1:] & is_valid[:, :-1]
    has_relief = (np.diff(runs) != 0).any(-1)[:, 1:]
    is_near_change = is_changed.any(1, keepdims=True) & (np.sum(changed_counts > 0, 1, keepdims=True) > 1)
    is_sharp = is_changed.sum(1, keepdims=True) >= 0.6 * np.sum(changed_counts > 0, 1, keepdims=True)
    duplicate_count = np.sum((changed_counts == 0) & has_relief & is_near_change & is_sharp)
    return float(duplicate_count / (duplicate_count + is_changed.sum())) if duplicate_count >= MIN_RUN_COUNT else 0.0


def describe_duplication(samples: np.ndarray) -> str | None:
    """Return a phrase such as "30% of columns" for `samples` (count, height, width), or None without duplicates."""
    fractions = {"rows": measure_duplicated_rows(samples), "columns": measure_duplicated_rows(samples.mT)}
    phrases = [f"{value:.0%} of {name}" for name, value in fractions.items() if value >= MIN_DUPLICATE_FRACTION]
    return " and ".join(phrases) or None
