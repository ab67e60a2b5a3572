"""Runs the examples of the README and docs/ on small generated files, and checks the links."""

import json
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from affine import Affine

import finedem
from tests.support import read_sample_dem, run_cli, write_dem

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_OR_NEEDS_HARDWARE = re.compile(r"cuda|--scheduler|zssr|internal-external")


def list_examples(language):
    for page in PAGES:
        blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        for index, block in enumerate(blocks):
            if re.search(r"^finedem |finedem\.", block, re.MULTILINE) and not SLOW_OR_NEEDS_HARDWARE.search(block):
                yield pytest.param(block, id=f"{page.stem}-{index}")


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """Return a directory with every input that an example names, all of the same ground."""
    directory = tmp_path_factory.mktemp("examples")
    fine, cell_size = read_sample_dem()[:300, :300], 1 / 10_800
    transform = Affine(cell_size, 0, 9.8, 0, -cell_size, 46.8)
    coarse, coarse_transform = fine.reshape(100, 3, 100, 3).mean((1, 3)).round(), transform @ Affine.scale(3)
    voids = coarse.copy()
    voids[40:50, 40:52] = np.nan
    for name in ("tiles", "my-lidar", "srtm-tiles", "las-tiles"):
        (directory / name).mkdir()
    for name in ("lidar", "national", "reference", "fine", "tiles/a", "my-lidar/a"):
        write_dem(directory / f"{name}.tif", fine, transform, "EPSG:4326")
    for name, elevation in {
        "srtm": coarse,
        "dem": coarse,
        "lidar-means": coarse,
        "dsm": coarse,
        "copernicus": coarse,
        "voids": voids,
    }.items():
        write_dem(directory / f"{name}.tif", elevation, coarse_transform, "EPSG:4326")
    for column in (0, 50):
        tile_transform = coarse_transform @ Affine.translation(column, 0)
        write_dem(directory / f"srtm-tiles/{column}.tif", voids[:, column : column + 50], tile_transform, "EPSG:4326")

    header = laspy.LasHeader(point_format=6)
    header.add_crs(pyproj.CRS(32632))
    header.offsets = np.array([561_000, 5_182_000, 0])
    survey = laspy.LasData(header)
    rows, columns = np.random.default_rng(0).uniform(0, 60, (2, 1500))
    survey.x, survey.y, survey.z = 561_500 + columns, 5_182_500 - rows, fine[rows.astype(int), columns.astype(int)] / 10
    survey.classification[:] = 2
    for name in ("survey.laz", "las-tiles/a.laz"):
        survey.write(directory / name)
    x, y, z = (np.asarray(values) for values in (survey.x, survey.y, survey.z))
    np.savetxt(directory / "park.asc", np.c_[np.arange(len(x)), y, x, z], "%.10g", ",")
    soundings = np.c_[9.8 + columns / 3000, 46.8 - rows / 3000, z]
    np.savetxt(directory / "soundings.csv", soundings, "%.8f", ",", header="lon,lat,depth", comments="")
    write_dem(directory / "other.tif", fine[:30, :30], Affine(2, 0, 561_500, 0, -2, 5_182_500))
    ring = [(9.805, 46.79), (9.807, 46.79), (9.807, 46.792), (9.805, 46.79)]
    (directory / "buildings.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    return directory


@pytest.fixture
def working_directory(tmp_path, example_files, monkeypatch):
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("block", list(list_examples("console")))
def test_commands_run(working_directory, block):
    for line in block.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "finedem":
            arguments += ["--overwrite"] * (arguments[0] != "methods") + ["--steps", "1"] * (arguments[0] == "train")
            result = run_cli(*arguments)
            assert result.status == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("block", list(list_examples("python")))
def test_python_runs(working_directory, monkeypatch, block):
    (working_directory / "fine.tif").unlink()
    monkeypatch.setattr(finedem, "train_model", partial(finedem.train_model, steps=1))
    exec(block, {"dem": read_sample_dem()[:60, :60]})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
