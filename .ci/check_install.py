"""Checks a base install: it has no torch, and its command upscales a file and runs the demo."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

import finedem

assert find_spec("torch") is None
assert Path(finedem.__file__).is_relative_to(sys.prefix)
command = Path(sys.executable).with_name("finedem")
dem = np.random.default_rng(0).normal(size=(60, 60)).cumsum(0).cumsum(1)

with tempfile.TemporaryDirectory() as directory:
    grid = {"crs": "EPSG:32632", "transform": Affine(30, 0, 600_000, 0, -30, 5_200_000)}
    with rasterio.open(Path(directory, "dem.tif"), "w", "GTiff", 60, 60, 1, dtype="float64", **grid) as dataset:
        dataset.write(dem, 1)
    for arguments in ("upscale dem.tif fine.tif --scale 3 --source-type area", "methods", "demo"):
        subprocess.run([command, *arguments.split()], cwd=directory, check=True, stdout=subprocess.DEVNULL)
    with rasterio.open(Path(directory, "fine.tif")) as dataset:
        np.testing.assert_allclose(dataset.read(1).reshape(60, 3, 60, 3).mean((1, 3)), dem, rtol=0, atol=0.001)
print(f"finedem {finedem.__version__} works from {Path(finedem.__file__).parent}")
