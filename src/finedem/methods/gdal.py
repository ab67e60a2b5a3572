"""GDAL's resampling kernels, exactly as gdalwarp applies them."""

import warnings
from dataclasses import dataclass

import numpy as np

from finedem.core.raster import Raster
from finedem.core.window import Window
from finedem.methods.base import Bands, Method, MethodOptions, Predictor, Tile

RESAMPLING_NAMES = {"cubicspline": "cubic_spline"}  # Where rasterio's name differs from gdalwarp's.
# At an odd scale, a fine centre coincides with a coarse one. Rounding must not decide which side it is on, because
# GDAL switches from cubic to bilinear there, beside edges and voids.
TIE_BREAK = 1e-7
LOCAL_CRS = 'LOCAL_CS["local",UNIT["metre",1]]'  # rasterio requires a CRS even where nothing is reprojected.

# rasterio silences this warning about its in-memory datasets with `catch_warnings`, which is not thread-safe.
warnings.filterwarnings("ignore", "Dataset has no geotransform", module="rasterio.warp")


@dataclass
class GdalPredictor(Predictor):
    resampling: str
    scale: int
    halo: int = 4  # Lanczos has the widest kernel, of radius 3.

    def predict_tile(self, tile: Tile) -> Bands:
        from affine import Affine
        from rasterio.warp import Resampling, reproject

        # GDAL treats the raster's edge differently from nodata, so it must see the true edge.
        source, interior = tile.window.intersect(Window(0, 0, *tile.raster_shape)), tile.window.expand(-self.halo)
        elevation = np.ascontiguousarray(tile.elevation[source.relative_to(tile.window).slices])
        fine = np.full(interior.refine(self.scale).shape, np.nan, np.float32)
        nodata = np.nan if np.isnan(elevation).any() else None  # GDAL's kernels are much faster without nodata.
        reproject(
            elevation,
            fine,
            src_transform=Affine(
                self.scale, 0, source.column * self.scale + 1, 0, -self.scale, -source.row * self.scale
            ),
            dst_transform=Affine(
                1, 0, interior.column * self.scale + 1 + TIE_BREAK, 0, -1, -interior.row * self.scale - TIE_BREAK
            ),
            src_crs=LOCAL_CRS,
            dst_crs=LOCAL_CRS,
            src_nodata=nodata,
            dst_nodata=nodata,
            resampling=Resampling[self.resampling],
            XSCALE=1,
            YSCALE=1,
        )
        return {"elevation": fine}


class GdalMethod(Method):
    def __init__(self, name: str) -> None:
        self.name, self.description = name, f"GDAL's {name} kernel, as in gdalwarp -r {name}"
        self.gdal_resampling = RESAMPLING_NAMES.get(name, name)

    def prepare_predictor(self, raster: Raster, options: MethodOptions) -> Predictor:
        return GdalPredictor(str(self.gdal_resampling), options.scale)


create_method = GdalMethod
