"""Draws hillshades and error maps."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from finedem.evaluation.hillshade import compute_hillshade, select_z_factor
from finedem.evaluation.results import WindowView

VOID_COLOR = (232, 222, 196)
ERROR_COLORMAP = "RdBu_r"
JPEG_QUALITY = 88
PANEL_WIDTH = 520  # In pixels.


def encode_data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def colorize(values: np.ndarray, colormap_name: str) -> np.ndarray:
    """Map values in [0, 1] to 8-bit RGB, and NaN to VOID_COLOR."""
    from matplotlib import colormaps

    colors = np.vstack([colormaps[colormap_name](np.arange(256), bytes=True)[:, :3], VOID_COLOR]).astype(np.uint8)
    return colors[np.nan_to_num(values.clip(0, 1) * 255 + 0.5, nan=256).astype(np.intp)]


def encode_image(values: np.ndarray, colormap_name: str = "gray") -> str:
    """Return a data URI with one pixel per value."""
    from PIL import Image

    stream = io.BytesIO()
    subsampling = "4:2:0" if colormap_name == "gray" else "4:4:4"
    Image.fromarray(colorize(values, colormap_name)).save(stream, "JPEG", quality=JPEG_QUALITY, subsampling=subsampling)
    return encode_data_uri(stream.getvalue(), "image/jpeg")


def shade_view(view: WindowView) -> dict[str, np.ndarray]:
    """Return hillshades in one light and exaggeration: of the reference, each result, and the input if there is one."""
    cell_size = view.cell_size or (1.0, 1.0)
    z_factor = select_z_factor(view.reference, cell_size)
    surfaces = {"reference": view.reference, **view.results}
    hillshades = {name: compute_hillshade(surface, cell_size, z_factor) for name, surface in surfaces.items()}
    if view.input_view is not None:
        hillshades["input"] = shade_input(view, cell_size, z_factor)
    return hillshades


def shade_input(view: WindowView, cell_size: tuple[float, float], z_factor: float) -> np.ndarray:
    assert view.input_view is not None
    if view.scale is None:  # Voids or points: lone cells have no slope, so the reference's shading marks them.
        return np.where(np.isnan(view.input_view), np.nan, compute_hillshade(view.reference, cell_size, z_factor))
    # Shading the coarse cells themselves shows the input as a GIS does.
    scale, (height, width) = view.scale, view.input_view.shape
    hillshade = compute_hillshade(
        view.input_view[::scale, ::scale], (cell_size[0] * scale, cell_size[1] * scale), z_factor
    )
    return hillshade.repeat(scale, 0).repeat(scale, 1)[:height, :width]


def save_panels(panels: Mapping[str, np.ndarray], cell_size: tuple[float, float] | None, path: Path) -> None:
    """Write hillshades of one shape side by side, each under its title, as a PNG."""
    from matplotlib import get_data_path
    from PIL import Image, ImageDraw, ImageFont

    height, width = next(iter(panels.values())).shape
    aspect_ratio = height / width * (cell_size[0] / cell_size[1] if cell_size else 1)
    panel_width = max(PANEL_WIDTH, width)
    panel_height, gap, title_height = round(panel_width * min(max(aspect_ratio, 0.1), 3)), 10, 40
    image = Image.new("RGB", (len(panels) * (panel_width + gap) + gap, title_height + panel_height + gap), "white")
    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 22)
    for index, (title, hillshade) in enumerate(panels.items()):
        left = gap + index * (panel_width + gap)
        panel = Image.fromarray(colorize(hillshade, "gray"))
        image.paste(panel.resize((panel_width, panel_height), Image.Resampling.BILINEAR), (left, title_height))
        ImageDraw.Draw(image).text((left + panel_width / 2, title_height / 2), title, "black", font, "mm")
    image.save(path, "PNG")
