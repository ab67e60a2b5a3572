import json

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import transform_geom
from scipy import ndimage

import finedem
from finedem.core.raster import SOURCE_TYPE_TAG
from finedem.methods.registry import WEIGHTS_DIRECTORY
from finedem.operations.fill_array import fill_array
from tests.support import UTM_CRS, UTM_TRANSFORM, assert_one_line_error, generate_terrain, read_dem, run_cli, write_dem


@pytest.fixture
def dem():
    """One interior void of 120 cells, and an exterior border of 3 x 70."""
    elevation = generate_terrain((70, 90))
    elevation[30:40, 38:50] = elevation[:, :3] = np.nan
    return elevation


@pytest.fixture
def input_path(tmp_path, dem):
    return write_dem(tmp_path / "voids [é].tif", np.nan_to_num(dem, nan=-9999), nodata=-9999)


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "filled.tif"


def test_reports_filled_and_exterior_cells(input_path, output_path, dem):
    result = run_cli("fill", input_path, output_path)
    assert result.status == 0
    assert "Filled 120 cells in 1 void (method learned)" in result.stdout
    assert "Left 210 exterior cells void" in result.stdout
    np.testing.assert_array_equal(read_dem(output_path), fill_array(dem))
    with rasterio.open(output_path) as dataset:
        assert (dataset.transform, dataset.crs, dataset.nodata) == (UTM_TRANSFORM, UTM_CRS, -32768)


def test_fill_exterior_and_filled_mask(input_path, output_path, tmp_path, dem):
    mask_path = tmp_path / "mask.tif"
    result = run_cli("fill", input_path, output_path, "--fill-exterior", "--filled-mask", mask_path, "--json")
    report = json.loads(result.stdout)
    assert (report["void_count"], report["filled_cell_count"], report["exterior_cell_count"]) == (2, 330, 0)
    assert np.isfinite(read_dem(output_path)).all()
    np.testing.assert_array_equal(read_dem(mask_path), np.isnan(dem))


@pytest.mark.parametrize("method", ["learned", "spline", "idw"])
def test_float64_valid_cells_are_bit_identical(tmp_path, output_path, dem, method):
    dem = dem + np.random.default_rng(0).random(dem.shape)
    finedem.fill_file(write_dem(tmp_path / "double.tif", dem), output_path, method=method)
    np.testing.assert_array_equal(read_dem(output_path)[np.isfinite(dem)], dem[np.isfinite(dem)])


def test_source_type_of_the_unfilled_input_is_tagged(tmp_path, output_path, dem):
    srtm_path = write_dem(tmp_path / "srtm.tif", np.nan_to_num(dem, nan=-32768).astype(np.int16), nodata=-32768)
    finedem.fill_file(srtm_path, output_path)
    with rasterio.open(output_path) as dataset:
        assert dataset.tags()[SOURCE_TYPE_TAG] == "srtm1"


def test_south_up_twin_gives_equal_elevations(tmp_path, output_path, dem):
    transform = UTM_TRANSFORM @ Affine(1, 0, 0, 0, -1, len(dem))
    finedem.fill_file(write_dem(tmp_path / "south.tif", dem[::-1], transform), output_path)
    np.testing.assert_array_equal(read_dem(output_path)[::-1], fill_array(dem))


@pytest.mark.parametrize("kind", ["raster", "coarse raster", "lonlat", "projected", "crs member"])
def test_mask_formats_mark_the_same_cells(input_path, output_path, tmp_path, dem, kind):
    expected = np.zeros(dem.shape, np.uint8)
    expected[10:16, 60:70] = 255
    corners = [UTM_TRANSFORM @ corner for corner in [(60, 10), (70, 10), (70, 16), (60, 16), (60, 10)]]
    polygon, mask_path = {"type": "Polygon", "coordinates": [corners]}, tmp_path / "mask.geojson"
    if kind == "raster":
        mask_path = write_dem(tmp_path / "mask.tif", expected)
    elif kind == "coarse raster":
        mask_path = write_dem(tmp_path / "mask.tif", expected[::2, ::2], UTM_TRANSFORM @ Affine.scale(2), nodata=0)
    else:
        crs = {"lonlat": "EPSG:4326", "projected": UTM_CRS, "crs member": "EPSG:3857"}[kind]
        features = [{"type": "Feature", "geometry": each} for each in (transform_geom(UTM_CRS, crs, polygon), None)]
        member = {"crs": {"type": "name", "properties": {"name": crs}}} if kind == "crs member" else {}
        mask_path.write_text(json.dumps({"type": "FeatureCollection", "features": features} | member), "utf-8-sig")
    result = finedem.fill_file(input_path, output_path, mask=mask_path)
    assert (result.void_count, result.filled_cell_count, result.exterior_cell_count) == (2, 180, 210)
    np.testing.assert_array_equal(read_dem(output_path), fill_array(dem, mask=expected))


@pytest.mark.parametrize("text", ["", "[]", '{"type": "Polygon"}', '{"type": "Polygon", "coordinates": [[1]]}'])
def test_malformed_geojson_is_refused(input_path, output_path, tmp_path, text):
    (tmp_path / "mask.json").write_text(text)
    assert_one_line_error(run_cli("fill", input_path, output_path, "--mask", tmp_path / "mask.json"), "mask.json")
    assert not output_path.exists()


def test_mask_that_marks_nothing_is_reported(input_path, output_path, tmp_path):
    (tmp_path / "mask.json").write_text('{"type": "Point", "coordinates": [9.1, 46.2]}')
    assert "marks no valid cell" in run_cli("fill", input_path, output_path, "--mask", tmp_path / "mask.json").stderr


def test_secondary_dem_in_feet_on_a_coarser_grid(input_path, output_path, tmp_path, dem):
    reference = generate_terrain(dem.shape)
    coarse = (reference.reshape(35, 2, 45, 2).mean((1, 3)) + 40) / 0.3048
    secondary_path = write_dem(tmp_path / "secondary.tif", coarse, UTM_TRANSFORM @ Affine.scale(2))
    with rasterio.open(secondary_path, "r+") as dataset:
        dataset.units = ["ft"]
    finedem.fill_file(input_path, output_path, secondary_dem=secondary_path)
    upsampled = ndimage.zoom(coarse * 0.3048 - 40, 2, grid_mode=True, mode="reflect")
    errors = [(result - reference)[30:40, 38:50] for result in (read_dem(output_path), upsampled)]
    assert np.linalg.norm(errors[0]) < 1.3 * np.linalg.norm(errors[1])


def test_secondary_dem_elsewhere_is_refused(input_path, output_path, tmp_path, dem):
    secondary_path = write_dem(tmp_path / "far.tif", dem, UTM_TRANSFORM @ Affine.translation(5000, 0))
    assert_one_line_error(run_cli("fill", input_path, output_path, "--secondary-dem", secondary_path), "do not overlap")


def test_tiles_with_a_shared_edge_are_filled_as_one_and_resume(tmp_path, dem):
    tile_directory, output_directory = tmp_path / "tiles", tmp_path / "filled"
    tile_directory.mkdir()
    for name, columns in {"west": slice(0, 45), "east": slice(44, 90)}.items():
        write_dem(tile_directory / f"{name}.tif", dem[:, columns], UTM_TRANSFORM @ Affine.translation(columns.start, 0))
    expected = fill_array(dem)

    finedem.fill_file(tile_directory, tmp_path / "mosaic.tif")
    np.testing.assert_array_equal(read_dem(tmp_path / "mosaic.tif"), expected)
    finedem.fill_file(tile_directory, f"{output_directory}/")
    (output_directory / "east.tif").unlink()
    result = finedem.fill_file(tile_directory, output_directory)

    assert (result.output_paths, result.skipped_paths) == tuple(
        (output_directory / n,) for n in ("east.tif", "west.tif")
    )
    np.testing.assert_array_equal(read_dem(output_directory / "west.tif"), expected[:, :45])
    np.testing.assert_array_equal(read_dem(output_directory / "east.tif"), expected[:, 44:])
    assert "skipped 2 already finished" in run_cli("fill", tile_directory, output_directory).stdout


def test_missing_tile_of_a_mosaic_is_exterior(tmp_path, output_path):
    terrain = generate_terrain((30, 30))
    paths = [
        write_dem(tmp_path / f"{y}{x}.tif", terrain[y : y + 10, x : x + 10], UTM_TRANSFORM @ Affine.translation(x, y))
        for y in (0, 10, 20)
        for x in (0, 10, 20)
        if (y, x) != (10, 10)
    ]
    result = finedem.fill_file(paths, output_path)
    assert (result.filled_cell_count, result.exterior_cell_count) == (0, 100)


def test_model_file_as_method(input_path, output_path, dem):
    assert run_cli("fill", input_path, output_path, "-m", WEIGHTS_DIRECTORY / "filler.safetensors").status == 0
    np.testing.assert_array_equal(read_dem(output_path), fill_array(dem))
    result = run_cli("fill", input_path, output_path, "--overwrite", "-m", WEIGHTS_DIRECTORY / "fast.safetensors")
    assert_one_line_error(result, "architecture upscaler")


def test_inputs_and_existing_outputs_are_protected(input_path, output_path, tmp_path):
    mask_path, original = write_dem(tmp_path / "mask.tif", np.eye(70, 90, dtype=np.uint8)), input_path.read_bytes()
    assert_one_line_error(run_cli("fill", input_path, input_path, "--overwrite"), "also an input")
    assert_one_line_error(run_cli("fill", input_path, mask_path, "--mask", mask_path, "--overwrite"), "also an input")
    assert_one_line_error(run_cli("fill", input_path, output_path, "--filled-mask", mask_path), "--overwrite")
    assert input_path.read_bytes() == original
    assert set(tmp_path.iterdir()) == {input_path, mask_path}


def test_evaluate_scores_each_fill_method(tmp_path):
    result = run_cli("evaluate", write_dem(tmp_path / "dem.tif", generate_terrain((120, 120))), "--task", "fill")
    assert result.status == 0, result.stderr
    assert all(method in result.stdout for method in ("learned", "spline", "idw"))
