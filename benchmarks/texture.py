"""Roughness and power spectrum of `realistic` on the rugged `val` rasters, beside cubic and `balanced`."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.accuracy import ValWindow, degrade_window, read_val_windows, upscale_interior
from benchmarks.support import print_markdown_table
from finedem.core.neighborhoods import crop_border
from finedem.core.resampling import CUBIC_RADIUS
from finedem.evaluation.charts import compute_power_spectra
from finedem.evaluation.hillshade import compute_hillshade, select_z_factor
from finedem.evaluation.metrics import compute_metrics

MIN_RUGGED_SLOPE = 15  # The mean slope of a rugged raster, in degrees.
FIGURE_WINDOWS, FIGURE_SIZE = ("tanzawa", "trentino-cevedale"), 200


def is_rugged(window: ValWindow) -> bool:
    gradient = np.hypot(*np.gradient(window.elevation, window.cell_size))
    return np.degrees(np.arctan(gradient)).mean() >= MIN_RUGGED_SLOPE


def compute_spectrum_error(result: np.ndarray, reference: np.ndarray, scale: int) -> float:
    """Return the mean absolute difference in dB at wavelengths under two coarse cells, which the input lacks."""
    wavelengths, (result_power, reference_power) = compute_power_spectra([result, reference], 1.0)
    return abs(10 * np.log10(result_power / reference_power))[wavelengths < 2 * scale].mean()


def save_figure(surfaces: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 2.5 * len(surfaces)), layout="constrained")
    grid = figure.subplots(len(surfaces), len(next(iter(surfaces.values()))) + 1, squeeze=False)
    for (*image_axes, spectrum_axes), results in zip(grid, surfaces.values(), strict=True):
        crops = [crop_border(result, (len(result) - FIGURE_SIZE) // 2) for result in results.values()]
        wavelengths, powers = compute_power_spectra(list(results.values()), 1.0)
        for axes, name, crop, power in zip(image_axes, results, crops, powers, strict=True):
            axes.imshow(compute_hillshade(crop, (1, 1), select_z_factor(crops[-1], (1, 1))), "gray", vmin=0, vmax=1)
            axes.set(title=Path(name).stem, xticks=[], yticks=[])
            spectrum_axes.semilogx(wavelengths, 10 * np.log10(power / powers[-1]), label=Path(name).stem)
        spectrum_axes.set(xlabel="Wavelength (fine cells)", ylabel="Power over reference (dB)")
        spectrum_axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain", type=Path)
    parser.add_argument("--methods", nargs="+", default=("balanced", "realistic"), help="names or model files")
    parser.add_argument("--scale", type=int, default=3)
    parser.add_argument("--source-type", default="area", choices=("area", "generic"), help="the input is cell means")
    parser.add_argument("--figure", type=Path, help="write hillshades and spectra to this image file")
    arguments = parser.parse_args()
    scale, methods = arguments.scale, ("cubic", *arguments.methods)
    scores, surfaces = {}, {}
    for window in filter(is_rugged, read_val_windows(arguments.terrain)):
        coarse, reference = degrade_window(window.elevation, scale, "area")
        reference = crop_border(reference, CUBIC_RADIUS * scale)
        results = {method: upscale_interior(coarse, scale, method, arguments.source_type) for method in methods}
        metrics = [compute_metrics(result, reference) for result in results.values()]
        scores[window.name] = [
            (item.rmse / metrics[0].rmse, item.dr, compute_spectrum_error(result, reference, scale))
            for item, result in zip(metrics, results.values(), strict=True)
        ]
        if window.name in FIGURE_WINDOWS:
            surfaces[window.name] = results | {"reference": reference}
    scores["Mean of absolute values"] = abs(np.array(list(scores.values()))).mean(0)
    print("RMSE over cubic's / DR in metres / spectrum error in dB\n")
    rows = ([name, *("{:.3f} / {:.4f} / {:.1f}".format(*score) for score in row)] for name, row in scores.items())
    print_markdown_table(["Raster", *(f"`{method}`" for method in methods)], rows)
    if arguments.figure:
        save_figure(surfaces, arguments.figure)


if __name__ == "__main__":
    main()
