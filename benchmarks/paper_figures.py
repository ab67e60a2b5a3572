"""The figures of docs/papers.md."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper_tiles import PaperTile, upscale_tile
from finedem.evaluation.hillshade import compute_hillshade, select_z_factor
from finedem.methods.published import create_method

PANELS = [  # Method None is the reference.
    *(("paper1", method) for method in (None, "idw", "edsr", "cedgan", "vsugan", "giugan", "gsugan")),
    *(("paper2", method) for method in (None, "bicubic", "srcnn", "vdsr", "zssr", "internal-external", "balanced")),
]
CROP = np.s_[80:176, 80:176]
CURVE_COLORS = {"gsugan": "#0072b2", "giugan": "#d55e00", "vsugan": "#009e73"}


def draw_hillshades(tiles: list[PaperTile], path: Path) -> None:
    """Show one paper's methods per row, on the first mountainous tile of about 15-30 m cells."""
    tile = next(tile for tile in tiles[::-1] if (tile.terrain, tile.resolution) == ("mountainous", "15-30 m"))
    z_factor = 2 * select_z_factor(tile.elevation, tile.cell_size)
    figure = Figure((14, 4.9), layout="constrained")
    for axes, (paper, method) in zip(figure.subplots(2, len(PANELS) // 2).flat, PANELS, strict=True):
        elevation = (upscale_tile(paper, method, tile)[0] if method else tile.elevation)[CROP]
        rmse = np.sqrt(np.mean((elevation - tile.elevation[CROP]) ** 2))
        axes.imshow(compute_hillshade(elevation, tile.cell_size, z_factor), "gray", vmin=0, vmax=1)
        axes.set_title(f"{method}\nRMSE {rmse:.2f} m" if method else f"Paper {paper[-1]}\nreference", size=12)
        axes.set_axis_off()
    figure.savefig(path, dpi=100, pil_kwargs={"quality": 88})


def draw_convergence(path: Path) -> None:
    """Plot the training curves that the three U-Net GANs' model files hold."""
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, color in CURVE_COLORS.items():
        provenance = create_method(name).model_file.provenance
        axes.plot(*np.array(provenance["l1_curve"]).T, color=color, linewidth=1.2, label=name)
    axes.axvline(provenance["pretraining_steps"], color="gray", linestyle=":", label="adversarial loss added")
    axes.set(xlabel="Step", ylabel="Training L1 loss (normalized units)", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)
