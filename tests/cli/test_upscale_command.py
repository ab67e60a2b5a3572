import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from affine import Affine

from finedem.cli.app import COMMAND_NAMES
from finedem.methods.registry import METHOD_MODULES, WEIGHTS_DIRECTORY
from tests.support import assert_one_line_error, generate_terrain, read_sample_dem, run_cli, write_dem


@pytest.fixture
def srtm_path(tmp_path):
    transform = Affine(1 / 1200, 0, -84.4, 0, -1 / 1200, 36.7)
    return write_dem(tmp_path / "srtm.tif", read_sample_dem()[:80, :80].astype(np.int16), transform, "EPSG:4326")


def list_imported_modules(*arguments):
    program = "import sys; from finedem.cli.app import run_command; run_command(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
    return set(output.stdout.splitlines()[-1].split())


def test_tile_to_utm_in_one_command(tmp_path, srtm_path):
    options = (
        "--res",
        "30m",
        "--dst-crs",
        "EPSG:32616",
        "--driver",
        "COG",
        "--co",
        "COMPRESS=LZW",
        "--dst-nodata",
        -9999,
    )
    result = run_cli("upscale", srtm_path, tmp_path / "fine.tif", *options, "--preview", tmp_path / "preview.png")
    assert result.status == 0
    with rasterio.open(tmp_path / "fine.tif") as dataset:
        assert (dataset.res, dataset.crs.to_epsg(), dataset.nodata) == ((30, 30), 32616, -9999)
        assert {"LAYOUT": "COG", "COMPRESSION": "LZW"}.items() <= dataset.tags(ns="IMAGE_STRUCTURE").items()
        assert f"Source type {dataset.tags()['FINEDEM_SOURCE_TYPE']}: " in result.stdout
    assert (tmp_path / "preview.png").read_bytes().startswith(b"\x89PNG")


def test_negative_bounds_and_json(tmp_path, srtm_path):
    result = run_cli(
        "upscale", srtm_path, tmp_path / "fine.tif", "-s", 2, "--bounds", -84.39, 36.67, -84.37, 36.68, "--json"
    )
    assert json.loads(result.stdout)["shape"] == [24, 48]


def test_resampled_input_is_reported(tmp_path):
    path = write_dem(tmp_path / "dem.tif", generate_terrain((40, 40)).repeat(2, 0).repeat(2, 1))
    assert "already resampled" in run_cli("upscale", path, tmp_path / "fine.tif", "--scale", 2).stderr


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (["missing.tif", "fine.tif", "--scale", "2"], "missing.tif"),
        (["void.tif", "fine.tif", "--scale", "2"], "no valid cell"),
        (["srtm.tif", "void.tif", "--scale", "2"], "--overwrite"),
        (["srtm.tif", "fine.tif", "--scale", "two"], "--scale"),
        (["srtm.tif", "fine.tif", "--scael", "2"], "--scael"),
        (["srtm.tif", "fine.tif", "--scale", "2", "--co", "LZW"], "NAME=VALUE"),
        (["srtm.tif", "fine.tif", "--scale", "2", "--bidx", "2"], "band"),
        (["srtm.tif", "fine.tif", "--scale", "2", "--uncertainty", "fine.tif"], "own path"),
        (["srtm.tif", "fine.tif", "--scale", "2", "--device", "cuda:99"], "not available"),
        (["srtm.tif", "--scale", "2"], "Missing argument"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, srtm_path, monkeypatch, arguments, fragment):
    write_dem(tmp_path / "void.tif", np.full((9, 9), np.nan, np.float32))
    monkeypatch.chdir(tmp_path)
    assert_one_line_error(run_cli("upscale", *arguments), fragment)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["srtm.tif", "void.tif"]


def test_progress_bar_is_drawn_on_a_terminal(tmp_path, srtm_path):
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "finedem", "upscale", srtm_path, tmp_path / "fine.tif", "--scale", "2"]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Upscaling with balanced" in os.read(controller, 2**16)
    os.close(controller)
    os.close(terminal)


def test_methods_lists_every_method():
    assert [line.split()[0] for line in run_cli("methods").stdout.splitlines()[1:]] == list(METHOD_MODULES)


def test_shipped_models_total_at_most_25_megabytes():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.iterdir()) <= 25e6


@pytest.mark.parametrize("command", COMMAND_NAMES)
def test_every_command_has_help(command):
    assert run_cli(command, "--help").stdout.startswith(f"Usage: finedem {command}")


def test_heavy_modules_are_imported_only_when_needed(tmp_path, srtm_path):
    assert not list_imported_modules("--help") & {"numpy", "rasterio", "rich"}
    modules = list_imported_modules("upscale", srtm_path, tmp_path / "fine.tif", "--scale", "2")
    assert "onnxruntime" in modules
    assert not modules & {"torch", "scipy", "matplotlib", "xarray"}
