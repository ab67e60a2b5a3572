"""Regenerates both papers' tables on the terrain corpus, beside the published ratios."""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

from benchmarks.paper_tiles import RESOLUTION_LIMITS, TERRAIN_LIMITS, PaperTile, read_tiles, upscale_tile
from benchmarks.support import print_markdown_table
from finedem.evaluation.metrics import compute_metrics
from finedem.evaluation.protocols import PROTOCOLS

# Each method with its published RMSE in metres: paper 1's validation, and paper 2's in region, out of region, flat
# and mountainous. The first method is the paper's baseline.
PUBLISHED_RMSE = {
    "paper1": {
        "idw": (0.186,),
        "edsr": (0.088,),
        "cedgan": (0.168,),
        "vsugan": (0.176,),
        "giugan": (0.165,),
        "gsugan": (0.153,),
    },
    "paper2": {
        "bicubic": (8.48, 7.86, 1.95, 8.48),
        "srcnn": (8.30, 6.78, 2.70, 7.29),
        "vdsr": (8.09, 7.96, 2.04, 7.69),
        "zssr": (7.02, 5.88, 1.59, 6.65),
        "internal-external": (6.65, 5.58, 1.57, 6.27),
    },
}
METHODS = {
    "paper1": [*PUBLISHED_RMSE["paper1"], "bicubic", "back-projection", "fast", "balanced"],
    "paper2": [*PUBLISHED_RMSE["paper2"], "back-projection", "fast", "balanced"],
}
METRIC_NAMES = ("rmse", "slope_rmse", "dr", "psnr", "mae", "mad")

type Scores = dict[str, dict[str, float]]
"""Metrics by "paper/method/tile"."""


def score_tile(paper: str, method: str, tile: PaperTile) -> dict[str, float]:
    metrics = compute_metrics(*upscale_tile(paper, method, tile), tile.cell_size)
    return {name: getattr(metrics, name) for name in METRIC_NAMES}


def score_methods(tiles: list[PaperTile], methods: list[str], process_count: int | None) -> Scores:
    cases = {
        f"{paper}/{method}/{tile.name}": (paper, method, tile)
        for method in methods
        for paper in METHODS
        for tile in tiles
        if method in METHODS[paper] and (paper == "paper2" or tile.split == "val")
    }
    with ProcessPoolExecutor(process_count) as executor:
        futures = {key: executor.submit(score_tile, *case) for key, case in cases.items()}
        return {key: future.result() for key, future in futures.items()}


class PaperTables:
    """One paper's tables. Metrics are averaged over tiles, and ratios are ratios of those means, as in the papers."""

    def __init__(self, paper: str, scores: Scores, tiles: list[PaperTile]) -> None:
        self.paper, self.scores = paper, scores
        self.methods = [name for name in METHODS[paper] if all(f"{paper}/{name}/{t.name}" in scores for t in tiles)]

    def compute_mean(self, method: str, metric: str, tiles: list[PaperTile]) -> float:
        values = (self.scores[f"{self.paper}/{method}/{tile.name}"][metric] for tile in tiles)
        return fmean(value for value in values if value is not None)

    def format_ratio(self, method: str, tiles: list[PaperTile], metric: str = "rmse") -> str:
        baseline = PROTOCOLS[self.paper].baseline
        return f"{self.compute_mean(method, metric, tiles) / self.compute_mean(baseline, metric, tiles):.3f}"

    def format_published_ratio(self, method: str, case_index: int) -> str:
        published, baseline = PUBLISHED_RMSE[self.paper], PROTOCOLS[self.paper].baseline
        return f"{published[method][case_index] / published[baseline][case_index]:.2f}" if method in published else ""

    def print_summary(self, title: str, tiles: list[PaperTile], case_index: int, metrics: dict[str, str]) -> None:
        if not tiles:
            return
        print(f"{title} ({len(tiles)} tiles)\n")
        rows = (
            [
                f"`{method}`",
                self.format_ratio(method, tiles),
                self.format_published_ratio(method, case_index),
                *(f"{self.compute_mean(method, metric, tiles):.3f}" for metric in metrics),
            ]
            for method in self.methods
        )
        print_markdown_table(["Method", "RMSE ratio", "Published", *metrics.values()], rows)


def print_paper1_tables(scores: Scores, tiles: list[PaperTile]) -> None:
    tables = PaperTables("paper1", scores, tiles)
    metrics = {"rmse": "RMSE (m)", "slope_rmse": "Slope RMSE (°)", "dr": "DR (m)"}
    tables.print_summary("Paper 1, validation", tiles, 0, metrics)
    groups = {
        f"{terrain}, {resolution}": members
        for terrain in TERRAIN_LIMITS
        for resolution in RESOLUTION_LIMITS
        if (members := [tile for tile in tiles if (tile.terrain, tile.resolution) == (terrain, resolution)])
    }
    headers = ["Terrain", "Tiles", *(f"`{method}`" for method in tables.methods)]
    print("Paper 1, transfer: RMSE ratio / slope RMSE ratio\n")
    rows = (
        [name, len(members)]
        + [
            f"{tables.format_ratio(m, members)} / {tables.format_ratio(m, members, 'slope_rmse')}"
            for m in tables.methods
        ]
        for name, members in groups.items()
    )
    print_markdown_table(headers, rows)
    print("Paper 1, DR (m) on rugged ground\n")
    groups = {name: members for name, members in groups.items() if members[0].terrain == "mountainous"}
    groups["mountainous, all"] = [tile for members in groups.values() for tile in members]
    rows = (
        [name, len(members), *(f"{tables.compute_mean(method, 'dr', members):+.4f}" for method in tables.methods)]
        for name, members in groups.items()
    )
    print_markdown_table(headers, rows)


def print_paper2_tables(scores: Scores, in_region: list[PaperTile], out_of_region: list[PaperTile]) -> None:
    tables = PaperTables("paper2", scores, in_region + out_of_region)
    metrics = {"rmse": "RMSE (m)", "psnr": "PSNR (dB)", "mae": "MAE (m)", "mad": "MAD (m)"}
    tables.print_summary("Paper 2, in region", in_region, 0, metrics)
    tables.print_summary("Paper 2, out of region", out_of_region, 1, metrics)
    groups = {
        (case_index, terrain): members
        for case_index, terrain in ((2, "flat"), (3, "mountainous"))
        if (members := [tile for tile in out_of_region if tile.terrain == terrain])
    }
    print("Paper 2, by terrain: RMSE ratio\n")
    headers = ["Method"]
    rows = {method: [f"`{method}`"] for method in tables.methods}
    for (case_index, terrain), members in groups.items():
        headers += [f"{terrain.capitalize()} ({len(members)} tiles)", "Published"]
        for method, row in rows.items():
            row += [tables.format_ratio(method, members), tables.format_published_ratio(method, case_index)]
    print_markdown_table(headers, rows.values())


def main() -> None:
    all_methods = list(dict.fromkeys(METHODS["paper1"] + METHODS["paper2"]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrain_directory", type=Path)
    parser.add_argument("--methods", nargs="*", choices=all_methods, default=all_methods, help="score only these")
    parser.add_argument("--scores", type=Path, help="a JSON file that keeps the scores between runs")
    parser.add_argument("--figures", type=Path, help="write the hillshades and convergence curves to this directory")
    parser.add_argument("--tiles-per-raster", type=int, default=3)
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()

    tiles = read_tiles(arguments.terrain_directory, arguments.tiles_per_raster)
    scores = json.loads(arguments.scores.read_text()) if arguments.scores and arguments.scores.exists() else {}
    methods = dict.fromkeys([*arguments.methods, *(protocol.baseline for protocol in PROTOCOLS.values())])
    scores |= score_methods(tiles, list(methods), arguments.processes)
    if arguments.scores:
        arguments.scores.write_text(json.dumps(scores))
    val_tiles = [tile for tile in tiles if tile.split == "val"]
    print_paper1_tables(scores, val_tiles)
    print_paper2_tables(scores, [tile for tile in tiles if tile.split == "train"], val_tiles)
    if arguments.figures:
        from benchmarks.paper_figures import draw_convergence, draw_hillshades

        draw_hillshades(val_tiles, arguments.figures / "papers-hillshades.jpg")
        draw_convergence(arguments.figures / "papers-convergence.png")


if __name__ == "__main__":
    main()
