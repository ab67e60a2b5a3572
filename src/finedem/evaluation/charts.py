"""The report's line charts, as SVG. Legends are HTML, so that method names never pass through matplotlib."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from finedem.evaluation.images import encode_data_uri
from finedem.evaluation.results import MethodScore, WindowView

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_SIZE = (4.4, 3.0)  # In inches: about a phone's width, so that labels stay legible there.
PROFILE_LENGTH = 48  # In cells.
SEGMENT_LENGTH = 128  # Of the power spectrum's row segments, in cells.
MIN_SEGMENT_LENGTH = 16

type Colors = Mapping[str, str]
"""The colour of each surface to draw, by name."""


def create_axes(x_label: str, y_label: str) -> Axes:
    from matplotlib.figure import Figure

    axes = Figure(FIGURE_SIZE).add_axes((0.17, 0.17, 0.8, 0.8))
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.9", linewidth=0.6)
    return axes


def encode_chart(axes: Axes) -> str:
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    stream = io.BytesIO()
    FigureCanvasSVG(axes.get_figure(root=True)).print_svg(stream, metadata={"Date": None})
    return encode_data_uri(stream.getvalue(), "image/svg+xml")


def get_surface(view: WindowView, name: str) -> np.ndarray:
    return view.reference if name == "reference" else view.results[name]


def draw_profile(view: WindowView, colors: Colors, unit: str) -> str:
    """Draw the row segment that has the most scored cells and, among those, the most curvature."""
    scored_mask = np.isfinite(view.reference + sum(view.results.values()))
    if view.score_mask is not None:
        scored_mask &= view.score_mask
    curvature = np.nan_to_num(abs(np.diff(np.pad(view.reference, ((0, 0), (1, 1)), "edge"), 2)))
    # Capping the curvature favours rugged terrain over one spike.
    interest = np.minimum(curvature, np.quantile(curvature, 0.95)) + curvature.mean() + 1e-6
    length = min(PROFILE_LENGTH, interest.shape[1])
    totals = np.cumsum(np.pad(interest * scored_mask, ((0, 0), (1, 0))), axis=1, dtype=np.float64)
    segment_totals = totals[:, length:] - totals[:, :-length]
    row, column = np.unravel_index(segment_totals.argmax(), segment_totals.shape)
    axes = create_axes(f"Distance eastward ({'m' if view.cell_size else 'cells'})", f"Elevation ({unit})")
    axes.ticklabel_format(useOffset=False)
    distances = np.arange(length) * (view.cell_size[1] if view.cell_size else 1)
    for name, color in reversed(list(colors.items())):
        axes.plot(distances, get_surface(view, name)[row, column : column + length], color=color, linewidth=1.2)
    return encode_chart(axes)


def draw_slope_errors(scores: Sequence[MethodScore], colors: Colors, unit: str) -> str | None:
    if not scores[0].slope_classes:
        return None
    axes = create_axes("Slope of the reference (°)", f"RMSE ({unit})")
    for score in scores:
        if score.method in colors:
            labels = [f"{item.min_slope}–{item.max_slope}" for item in score.slope_classes]
            axes.plot(
                labels, [item.rmse for item in score.slope_classes], "o-", color=colors[score.method], markersize=4
            )
    axes.set_ylim(bottom=0)
    return encode_chart(axes)


def compute_power_spectra(surfaces: Sequence[np.ndarray], spacing: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the wavelengths, and each surface's power spectral density along rows (Welch's method).

    Only segments that are valid in every surface count. Return None if there is none.
    """
    stacked = np.stack(surfaces).astype(np.float64)
    length = SEGMENT_LENGTH
    while length >= MIN_SEGMENT_LENGTH:
        segments = stacked[..., : stacked.shape[2] // length * length].reshape(len(stacked), -1, length)
        segments = segments[:, np.isfinite(segments).all(axis=(0, 2))]
        if segments.size:
            positions, taper = np.arange(length) - (length - 1) / 2, np.hanning(length + 1)[:-1]
            segments -= segments.mean(axis=2, keepdims=True)
            segments -= (segments @ positions / (positions @ positions))[..., None] * positions
            power = (abs(np.fft.rfft(segments * taper)) ** 2).mean(axis=1) * 2 * spacing / (taper @ taper)
            return 1 / np.fft.rfftfreq(length, spacing)[1:-1], power[:, 1:-1]
        length //= 2
    return None


def draw_spectrum(view: WindowView, colors: Colors, unit: str) -> str | None:
    from matplotlib.ticker import LogLocator, NullLocator

    spacing, distance_unit = (view.cell_size[1], "m") if view.cell_size else (1.0, "cells")
    spectra = compute_power_spectra([get_surface(view, name) for name in colors], spacing)
    if spectra is None or not (spectra[1] > 0).any():
        return None
    axes = create_axes(f"Wavelength ({distance_unit})", f"Power (dB of {unit}²·{distance_unit})")
    for power, color in reversed(list(zip(spectra[1], colors.values(), strict=True))):
        axes.semilogx(spectra[0], 10 * np.log10(np.where(power > 0, power, np.nan)), color=color, linewidth=1.2)
    axes.invert_xaxis()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
    return encode_chart(axes)
