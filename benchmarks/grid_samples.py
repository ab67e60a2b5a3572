"""Simulates surveys of a DEM. Each returns (rows, columns, elevations), with cell centres at integers."""

import numpy as np
from scipy.ndimage import map_coordinates

POINT_DENSITY = 0.05
NOISE_FRACTION = 0.2  # Of the standard deviation of the difference between neighbouring cells.
CONTOUR_SPACING, TRACK_SPACING = 8, 16  # In cells; for contours, on a slope of the DEM's mean steepness.


def sample_surface(dem: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return map_coordinates(dem, [rows, columns], order=3, mode="mirror")


def sample_cells(dem: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    rows, columns = np.nonzero(generator.random(dem.shape) < POINT_DENSITY)
    return rows.astype(float), columns.astype(float), dem[rows, columns]


def sample_noisy_points(dem: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    rows, columns = (generator.uniform(0, size - 1, round(POINT_DENSITY * dem.size)) for size in dem.shape)
    noise = generator.normal(0, NOISE_FRACTION * np.diff(dem).std(), len(rows))
    return rows, columns, sample_surface(dem, rows, columns) + noise


def sample_contours(dem: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    from contourpy import contour_generator

    interval = min(CONTOUR_SPACING * np.hypot(*np.gradient(dem)).mean(), np.ptp(dem) / 4)
    levels = np.arange(dem.min() + generator.uniform(0.1, 1) * interval, dem.max(), interval)
    contours = contour_generator(z=dem)
    vertices = [np.c_[line, np.full(len(line), level)] for level in levels for line in contours.lines(level)]
    columns, rows, elevations = np.concatenate(vertices).T
    return rows, columns, elevations


def sample_tracks(dem: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Oblique, meandering lines with two soundings per cell."""
    height, width = dem.shape
    starts, columns = np.arange(-width, height, TRACK_SPACING)[:, None], np.arange(0, width - 1, 0.5)
    rows = starts + 0.3 * columns + 3 * np.sin(columns / 25 + generator.uniform(0, 2 * np.pi, starts.shape))
    is_inside = (rows >= 0) & (rows <= height - 1)
    rows, columns = rows[is_inside], np.broadcast_to(columns, rows.shape)[is_inside]
    return rows, columns, sample_surface(dem, rows, columns)


SAMPLERS = {
    "5% of cells": sample_cells,
    "5%, off-centre and noisy": sample_noisy_points,
    "contour vertices": sample_contours,
    "ship tracks": sample_tracks,
}
