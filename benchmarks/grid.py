"""Gridding accuracy, time and memory, beside a TIN, GMT's blockmean and surface, and ordinary kriging.

python -m benchmarks.grid accuracy DATA/terrain
python -m benchmarks.grid speed DATA/terrain [--large]
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.interpolate import LinearNDInterpolator
from scipy.ndimage import distance_transform_cdt, distance_transform_edt
from scipy.spatial import KDTree

import finedem
from benchmarks.grid_samples import SAMPLERS, sample_surface
from benchmarks.support import FINEDEM, measure_command, print_markdown_table, read_elevation, read_manifest

WINDOW_SIZE = 256
KRIGING_NEIGHBOR_COUNT = 24
KRIGING_FOLD_SIZE = 400
SPEED_TERRAIN = "ashio.tif"
SPEED_CASES = [(10**4, 400), (10**4, 2000), (10**6, 2000)]  # The point count, and the side of the grid.
LARGE_CASE = (10**7, 6325)


def build_gmt_script(points_path: Path, output_path: Path, shape: tuple[int, int]) -> str:
    region = f"-R0/{shape[1] - 1}/{1 - shape[0]}/0 -I1"
    pipeline = f"gmt blockmean {points_path} {region} -bo3d | gmt surface -bi3d {region} -G{output_path} -Vq"
    return f"cd {output_path.parent} && {pipeline}"  # GMT writes gmt.history in its working directory.


def grid_with_gmt(points: tuple[np.ndarray, ...], shape: tuple[int, int]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        points_path, output_path = Path(directory, "points.xyz"), Path(directory, "surface.nc")
        np.savetxt(points_path, np.c_[points[1], -points[0], points[2]])
        subprocess.run(["sh", "-c", build_gmt_script(points_path, output_path, shape)], check=True)
        values = subprocess.run(
            ["gmt", "grd2xyz", output_path, "-ZTLf"], cwd=directory, check=True, capture_output=True
        ).stdout
    return np.frombuffer(values, np.float32).reshape(shape)


def grid_with_tin(points: tuple[np.ndarray, ...], shape: tuple[int, int]) -> np.ndarray:
    return LinearNDInterpolator(np.c_[points[:2]], points[2])(*np.indices(shape))


def krige(tree: KDTree, values: np.ndarray, targets: np.ndarray, variogram: tuple, skip_count: int = 0) -> np.ndarray:
    """Ordinary kriging in a moving neighbourhood, with a power variogram and a nugget."""
    exponent, nugget = variogram
    distances, indices = (a[:, skip_count:] for a in tree.query(targets, KRIGING_NEIGHBOR_COUNT + skip_count))
    neighbors = (tree.data @ [1, 1j])[indices]
    system = abs(neighbors[:, :, None] - neighbors[:, None]) ** exponent + nugget * (1 - np.eye(indices.shape[1]))
    system = np.pad(system, ((0, 0), (0, 1), (0, 1)), constant_values=1)
    system[:, -1, -1] = 0
    right_side = np.pad(distances**exponent + nugget, ((0, 0), (0, 1)), constant_values=1)
    return (np.linalg.solve(system, right_side[..., None])[:, :-1, 0] * values[indices]).sum(1)


def grid_with_kriging(points: tuple[np.ndarray, ...], shape: tuple[int, int], cell_mask: np.ndarray) -> np.ndarray:
    """Predict the cells of `cell_mask`, with the variogram that has the least leave-one-out error."""
    # Along a line, nearest neighbours would all come from that line: average the points by 3 x 3 cells first.
    block_size = 3 if len(points[0]) > 0.07 * cell_mask.size else 1
    blocks = np.unique(np.rint(np.c_[points[:2]] / block_size), axis=0, return_inverse=True)[1]
    rows, columns, values = (np.bincount(blocks, array) / np.bincount(blocks) for array in points)
    tree, fold = KDTree(np.c_[rows, columns]), slice(None, None, max(len(values) // KRIGING_FOLD_SIZE, 1))
    variograms = [(exponent, nugget) for exponent in (1, 1.3, 1.6, 1.8, 1.95) for nugget in (1e-6, 0.03, 0.3)]
    best = min(variograms, key=lambda v: np.std(krige(tree, values, tree.data[fold], v, 1) - values[fold]))
    result = np.full(shape, np.nan)
    result[cell_mask] = krige(tree, values, np.argwhere(cell_mask), best)
    return result


def grid_with_finedem(points: tuple[np.ndarray, ...], shape: tuple[int, int], method: str) -> np.ndarray:
    bounds = (-0.5, 0.5 - shape[0], shape[1] - 0.5, 0.5)
    return finedem.grid_points(
        points[1], -points[0], points[2], 1, bounds=bounds, method=method, max_distance="inf"
    ).elevation


def read_windows(directory: Path) -> Iterator[np.ndarray]:
    """Yield the most central void-free square of each `val` DEM, of WINDOW_SIZE cells if there is one."""
    for entry in read_manifest(directory, "val"):
        dem = read_elevation(directory / entry["file"])
        clearance = distance_transform_cdt(np.pad(np.isfinite(dem), 1))[1:-1, 1:-1] - 1
        radius = min(clearance.max(), WINDOW_SIZE // 2)
        centers = np.argwhere(clearance >= radius)
        row, column = centers[np.hypot(*(centers - np.divide(dem.shape, 2)).T).argmin()]
        yield dem[row - radius : row + radius, column - radius : column + radius]


def score_methods(dem: np.ndarray, points: tuple[np.ndarray, ...], methods: list[str]) -> list[float]:
    """Return each method's RMSE over the TIN's, on a random eighth of the cells that the TIN covers."""
    tin = grid_with_tin(points, dem.shape)
    cell_mask = np.isfinite(tin) & (np.random.default_rng(1).random(dem.shape) < 1 / 8)
    peers = {"GMT surface": grid_with_gmt, "kriging": partial(grid_with_kriging, cell_mask=cell_mask)}
    results = [peers.get(name, partial(grid_with_finedem, method=name))(points, dem.shape) for name in methods]
    errors = [np.sqrt(np.mean((result - dem)[cell_mask] ** 2)) for result in (tin, *results)]
    return [error / errors[0] for error in errors[1:]]


def measure_accuracy(directory: Path, methods: list[str]) -> Iterator[list[str]]:
    windows = list(read_windows(directory))
    for name, sample in SAMPLERS.items():
        generator = np.random.default_rng(0)
        ratios = np.array([score_methods(dem, sample(dem, generator), methods) for dem in windows])
        yield [name, *(f"{column.mean():.3f} ({column.max():.2f})" for column in ratios.T)]


def draw_hillshades(path: Path) -> None:
    """Draw surveys of matplotlib's sample DEM, which no model was trained on, and each method's grid."""
    from matplotlib import cbook
    from matplotlib.figure import Figure

    from finedem.evaluation.hillshade import compute_hillshade

    dem = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"][60:220, 40:200].astype(float)
    figure = Figure((8.4, 6.5), layout="constrained")
    surveys = {name: SAMPLERS[name] for name in ("5% of cells", "contour vertices", "ship tracks")}
    for axes, (name, sample) in zip(figure.subplots(3, 4), surveys.items(), strict=True):
        points = sample(dem, np.random.default_rng(0))
        grids = {f"reference; {name}": dem}
        grids |= {method: grid_with_finedem(points, dem.shape, method) for method in ("tin", "spline", "learned")}
        for axis, (title, elevation) in zip(axes, grids.items(), strict=True):
            axis.imshow(compute_hillshade(elevation, (92, 75), 2), "gray", vmin=0, vmax=1)
            axis.set_title(title, size=9)
            axis.set_axis_off()
        axes[0].plot(points[1], points[0], ",", color="red")
    figure.savefig(path, dpi=100)


def write_survey(terrain: np.ndarray, size: int, point_count: int, path: Path) -> None:
    dem = np.pad(terrain, [(0, max(size - length, 0)) for length in terrain.shape], "reflect")[:size, :size]
    rows, columns = np.random.default_rng(0).uniform(0, size - 1, (2, point_count))
    np.savetxt(path, np.c_[columns, -rows, sample_surface(dem, rows, columns)], "%.3f")


def measure_speed(directory: Path, cases: list[tuple[int, int]]) -> Iterator[list[str]]:
    terrain = read_elevation(directory / SPEED_TERRAIN)
    terrain = terrain[tuple(distance_transform_edt(np.isnan(terrain), return_distances=False, return_indices=True))]
    with tempfile.TemporaryDirectory() as scratch:
        points_path, output_path = Path(scratch, "points.xyz"), Path(scratch, "dem.tif")
        for point_count, size in cases:
            write_survey(terrain, size, point_count, points_path)
            command = [FINEDEM, "grid", points_path, output_path, "--overwrite", "--res", 1]
            command += ["--bounds", -0.5, 0.5 - size, size - 0.5, 0.5]
            ours = {name: measure_command([*command, "--method", name]) for name in ("learned", "spline")}
            cells = [
                f"{m.wall_seconds:.1f} s, {m.cpu_seconds:.1f} CPU s, {m.peak_megabytes:.0f} MB" for m in ours.values()
            ]
            if point_count > 10**6:  # GMT would take about five minutes.
                cells += ["not run", ""]
            else:
                gmt = measure_command(
                    ["sh", "-c", build_gmt_script(points_path, Path(scratch, "dem.nc"), (size, size))]
                )
                cells += [f"{gmt.wall_seconds:.1f} s, {gmt.cpu_seconds:.1f} CPU s, {gmt.peak_megabytes:.0f} MB"]
                cells += [f"{ours['learned'].wall_seconds / gmt.wall_seconds:.2f}"]
            yield [f"{point_count:,}", f"{size}×{size}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("topic", choices=["accuracy", "speed"])
    parser.add_argument("directory", type=Path, help="the terrain directory, with its manifest.jsonl")
    parser.add_argument("--methods", nargs="+", default=["learned", "spline", "idw", "GMT surface", "kriging"])
    parser.add_argument("--large", action="store_true", help="also grid ten million points onto 40 million cells")
    parser.add_argument("--figure", type=Path, help="also draw hillshades of each method to this image")
    arguments = parser.parse_args()
    if arguments.figure:
        draw_hillshades(arguments.figure)
    if arguments.topic == "accuracy":
        print("RMSE over a TIN's: mean (worst raster)\n")
        print_markdown_table(["Points", *arguments.methods], measure_accuracy(arguments.directory, arguments.methods))
    else:
        headers = ["Points", "Grid", "learned", "spline", "GMT blockmean + surface", "learned / GMT"]
        print_markdown_table(headers, measure_speed(arguments.directory, SPEED_CASES + [LARGE_CASE] * arguments.large))


if __name__ == "__main__":
    main()
