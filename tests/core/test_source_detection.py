import subprocess
import sys

import numpy as np
import pytest
from affine import Affine
from pyproj import CRS
from scipy import ndimage

from finedem.core.errors import InvalidInputError
from finedem.core.grid import Grid
from finedem.core.raster import METHOD_TAG, SOURCE_TYPE_TAG, ArrayRaster, RasterInfo
from finedem.core.source_classifier import estimate_log_likelihoods
from finedem.core.source_decision import Metadata, choose_source_type
from finedem.core.source_detection import MAX_WINDOW_SIZE, WINDOW_COUNT, detect_source, measure_row_spacing
from finedem.core.source_types import RADAR_SOURCE_TYPES, SOURCE_TYPES
from finedem.evaluation.downsampling import downsample_array
from finedem.io.reader import open_raster
from tests.support import UTM_CRS, UTM_TRANSFORM, generate_terrain, read_sample_dem, write_dem

ARC_SECOND_TRANSFORM = Affine(1 / 3600, 0, 10, 0, -1 / 3600, 46)


def detect_array(elevation, cell_size=None, source_type="auto", **info):
    cell_size = cell_size and (cell_size, cell_size)
    return detect_source(ArrayRaster(elevation, RasterInfo(array_cell_size=cell_size, **info)), source_type)


def simulate_srtm():
    """Return blurred terrain with correlated noise, in whole metres."""
    terrain = read_sample_dem() / 3
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 9, terrain.shape), 0.7)
    return np.rint(ndimage.gaussian_filter(terrain, 1.1) + noise).astype(np.float32)


@pytest.mark.parametrize("downsampling", ["area", "point", "antialiased"])
def test_likeliest_type_is_the_downsampling_of_real_terrain(downsampling):
    coarse = downsample_array(read_sample_dem(), 3, downsampling)
    assert SOURCE_TYPES[estimate_log_likelihoods(coarse[None], None).argmax()] == downsampling


@pytest.mark.parametrize("downsampling", ["area", "point", "antialiased"])
def test_clean_integer_dem_at_30_m_is_not_denoised(downsampling):
    profile = detect_array(downsample_array(read_sample_dem(), 3, downsampling).round(), 30)
    assert profile.source_type in (downsampling, "generic")
    assert "--source-type" in profile.notices[0]


@pytest.mark.parametrize("order", [0, 1, 3])
def test_reprojected_srtm_is_denoised(order):
    warped = ndimage.affine_transform(simulate_srtm(), [[0.85, 0.02], [-0.02, 1.1]], (9, 9), (300, 300), order=order)
    profile = detect_array(warped.round(), 26)  # As gdalwarp writes it, in the input's integer type.
    assert profile.source_type in RADAR_SOURCE_TYPES
    assert any("duplicated rows" in notice for notice in profile.notices) == (order == 0)


@pytest.mark.parametrize(("transform", "crs"), [(ARC_SECOND_TRANSFORM, "EPSG:4326"), (UTM_TRANSFORM, UTM_CRS)])
def test_file_array_and_feet_twins_agree(tmp_path, transform, crs):
    srtm = simulate_srtm()
    with open_raster(write_dem(tmp_path / "dem.tif", srtm.astype(np.int16), transform, crs)) as raster:
        profile, spacing = detect_source(raster), raster.info.cell_size[0]
    assert (profile.source_type, profile.quantum, profile.notices) == ("srtm1", 1, ())
    assert detect_array(srtm, spacing) == profile
    feet = detect_array(srtm / np.float32(0.3048) + np.float32(1234.567), spacing)
    assert (feet.source_type, feet.reason) == (profile.source_type, profile.reason)
    assert feet.quantum == pytest.approx(1 / 0.3048, rel=1e-4)


def test_likelihoods_ignore_unit_offset_and_tilt():
    samples = generate_terrain()[None].astype(np.float64)
    twin = samples * 3.28 - 2000 + 5 * np.arange(64)
    np.testing.assert_allclose(estimate_log_likelihoods(twin, 3.28), estimate_log_likelihoods(samples, 1), atol=0.02)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (Metadata(30.87, has_whole_metres=True), "srtm1"),
        (Metadata(30.87, has_whole_metres=False), "copernicus"),
        (Metadata(30.87, has_whole_metres=True, is_other_crs=True, is_coarsely_rounded=True), "generic"),
        (Metadata(92.6, has_whole_metres=False), "generic"),
        (Metadata(None, has_whole_metres=True, is_coarsely_rounded=True), "generic"),
    ],
)
def test_metadata_decides_without_evidence(metadata, expected):
    assert choose_source_type(metadata, np.zeros(len(SOURCE_TYPES))) == expected


@pytest.mark.parametrize(("is_other_crs", "expected"), [(False, "srtm3"), (True, "generic")])
def test_srtm3_needs_its_native_grid_and_some_evidence(is_other_crs, expected):
    metadata = Metadata(92.6, has_whole_metres=True, is_other_crs=is_other_crs)
    assert choose_source_type(metadata, 2.0 * (np.array(SOURCE_TYPES) == "srtm3")) == expected


def test_oversampled_terrain_gets_the_least_sharpening():
    profile = detect_array(ndimage.zoom(read_sample_dem()[:60, :60], 4, order=3), 1)
    assert profile.source_type == "point"
    assert "smoothed or resampled" in profile.reason


@pytest.mark.parametrize(
    ("epsg", "transform"),
    [
        (4326, ARC_SECOND_TRANSFORM),
        (4269, ARC_SECOND_TRANSFORM),
        (32632, UTM_TRANSFORM),
        (3857, UTM_TRANSFORM),
        (2236, Affine(30, 0, 700_000, 0, -30, 900_000)),  # Transverse Mercator in feet.
    ],
)
def test_row_spacing_matches_pyproj(epsg, transform):
    info = RasterInfo(grid=Grid((9, 9), transform, CRS(epsg).to_wkt("WKT1_GDAL")))
    assert measure_row_spacing(info) == pytest.approx(info.cell_size[0], rel=1e-3)


def test_tags_take_precedence_unless_the_raster_was_upscaled():
    srtm, tags = simulate_srtm(), {SOURCE_TYPE_TAG: "srtm3"}
    assert detect_array(srtm, 30, tags=tags).source_type == "srtm3"
    assert detect_array(srtm, 30, tags={SOURCE_TYPE_TAG: "unknown"}).source_type == "srtm1"
    upscaled = detect_array(srtm, 30, tags=tags | {METHOD_TAG: "fast"})
    assert upscaled.source_type == "generic"
    assert "already upscaled" in upscaled.notices[0]


def test_explicit_type_is_validated_and_still_gets_a_quantum():
    profile = detect_array(simulate_srtm(), 30, "point", tags={SOURCE_TYPE_TAG: "srtm3"})
    assert (profile.source_type, profile.quantum) == ("point", 1)
    with pytest.raises(InvalidInputError, match=r"copernicus, not 'lidar'"):
        detect_array(simulate_srtm(), 30, "lidar")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "elevation",
    [
        np.ones((1, 1)),
        np.arange(500.0)[None],
        generate_terrain((5, 300)),
        generate_terrain((9, 9)),
        np.zeros((100, 100)),
        np.full((100, 100), np.nan),
        np.pad([[5.0]], 150, constant_values=np.nan),
        (3000 + np.add.outer(0.37 * np.arange(90), 1.21 * np.arange(90))).astype(np.float32),
    ],
)
def test_raster_without_usable_relief_is_generic(elevation):
    assert detect_array(elevation).source_type == "generic"


def test_only_a_sample_of_a_large_raster_is_read():
    windows = []

    class RepeatedRaster(ArrayRaster):
        def read_interior(self, window):
            windows.append(window)
            return generate_terrain(window.shape)

    detect_source(RepeatedRaster(np.broadcast_to(np.float32(0), (100_000, 100_000))))
    assert 0 < sum(window.height * window.width for window in set(windows)) <= WINDOW_COUNT * MAX_WINDOW_SIZE**2


def test_detection_imports_no_heavy_module(tmp_path):
    script = (
        "import sys; from finedem.core.source_detection import detect_source\n"
        "from finedem.io.reader import open_raster\n"
        "with open_raster(sys.argv[1]) as raster: detect_source(raster)\n"
        "print({'pyproj', 'scipy', 'torch'} & sys.modules.keys())"
    )
    path = write_dem(tmp_path / "dem.tif", generate_terrain())
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "set()"
