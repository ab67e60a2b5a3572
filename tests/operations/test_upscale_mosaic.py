"""Many inputs as one mosaic, on this machine and on a cluster."""

import os
import signal

import numpy as np
import pytest
import rasterio
from affine import Affine

from finedem import FinedemError, upscale_file
from tests.support import UTM_TRANSFORM, generate_terrain, read_dem, write_dem

DEM = generate_terrain((61, 61))
ORIGINS = [(0, 0), (0, 30), (30, 0), (30, 30)]


@pytest.fixture
def tiles(tmp_path):
    """Return a directory of four tiles that share their edge rows, as SRTM's do."""
    (tmp_path / "tiles").mkdir()
    for row, column in ORIGINS:
        transform = UTM_TRANSFORM @ Affine.translation(column, row)
        write_dem(tmp_path / "tiles" / f"{row}_{column}.tif", DEM[row : row + 31, column : column + 31], transform)
    write_dem(tmp_path / "whole.tif", DEM)
    return tmp_path / "tiles"


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local:
        yield local


def assert_parts_equal_whole(directory, whole_path):
    with rasterio.open(whole_path) as whole:
        for row, column in ORIGINS:
            with rasterio.open(directory / f"{row}_{column}.tif") as part:
                window = whole.window(*part.bounds).round_offsets(pixel_precision=3).round_lengths()
                assert 0.2 < part.width * part.height / (whole.width * whole.height) < 0.3
                np.testing.assert_allclose(part.read(1), whole.read(1, window=window), rtol=0, atol=0.002)


@pytest.mark.parametrize("target", [{"scale": 3}, {"res": 8, "dst_crs": "EPSG:32633"}])
def test_mosaic_has_no_seams(tmp_path, tiles, target):
    upscale_file(tmp_path / "whole.tif", tmp_path / "expected.tif", **target)
    upscale_file(sorted(tiles.iterdir()), tmp_path / "joined.tif", **target)
    upscale_file(tiles, f"{tmp_path}/parts/", **target)
    np.testing.assert_allclose(
        read_dem(tmp_path / "joined.tif"), read_dem(tmp_path / "expected.tif"), rtol=0, atol=0.002
    )
    assert_parts_equal_whole(tmp_path / "parts", tmp_path / "expected.tif")


def test_stopped_run_resumes(tmp_path, tiles):
    def interrupt_third_file(description, completed, total):
        if "file 3" in description:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        upscale_file(tiles, f"{tmp_path}/parts/", 3, progress=interrupt_third_file)
    finished_paths = sorted((tmp_path / "parts").iterdir())
    result = upscale_file(tiles, tmp_path / "parts", 3)
    assert (sorted(result.skipped_paths), len(result.output_paths)) == (finished_paths, 2)
    with pytest.raises(FinedemError, match="--overwrite"):
        upscale_file(tiles, tmp_path / "parts", 3, method="fast")
    with pytest.raises(FinedemError, match="also an input"):
        upscale_file(tiles, tiles, 3, overwrite=True)


def test_cluster_writes_one_file_per_input(tmp_path, tiles, cluster):
    upscale_file(tmp_path / "whole.tif", tmp_path / "expected.tif", 3)
    upscale_file(tiles, f"{tmp_path}/parts/", 3, scheduler=cluster.scheduler_address)
    assert_parts_equal_whole(tmp_path / "parts", tmp_path / "expected.tif")


def test_cluster_survives_a_killed_worker(tmp_path, tiles, cluster):
    killed_process_ids = []

    def kill_worker(description, completed, total):
        if completed == 3:
            killed_process_ids.append(next(iter(cluster.workers.values())).pid)
            os.kill(killed_process_ids[0], signal.SIGKILL)

    upscale_file(tiles, tmp_path / "local.tif", 3, tile_size=32)
    upscale_file(
        tiles, tmp_path / "remote.tif", 3, tile_size=32, scheduler=cluster.scheduler_address, progress=kill_worker
    )
    assert len(killed_process_ids) == 1
    np.testing.assert_array_equal(read_dem(tmp_path / "remote.tif"), read_dem(tmp_path / "local.tif"))
    assert not list(tmp_path.glob(".*"))
