"""Helpers that tests in several packages share."""

import contextlib
import io
from dataclasses import dataclass

import numpy as np
import rasterio
from affine import Affine

from finedem.cli.app import run_command

UTM_CRS = "EPSG:32632"
UTM_TRANSFORM = Affine(30, 0, 600_000, 0, -30, 5_200_000)


def generate_terrain(shape=(64, 64), seed=0, relief=200.0):
    """Return seeded fractal terrain in float32, with a standard deviation of `relief` / 4 around 1000."""
    size = max(*shape, 8)
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size))
    noise = np.fft.rfft2(np.random.default_rng(seed).normal(size=(size, size)))
    terrain = np.fft.irfft2(noise * (frequency + 1 / 64) ** -2.5, (size, size))
    return (1000 + (terrain - terrain.mean()) / terrain.std() * relief / 4)[: shape[0], : shape[1]].astype(np.float32)


def read_sample_dem():
    """Return matplotlib's real DEM of the Jacksboro fault, in float32."""
    from matplotlib import cbook

    return cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(np.float32)


def write_dem(path, elevation, transform=UTM_TRANSFORM, crs=UTM_CRS, tags=None, **profile):
    height, width = elevation.shape
    profile = {"driver": "GTiff", "count": 1, "dtype": elevation.dtype} | profile
    with rasterio.open(path, "w", height=height, width=width, transform=transform, crs=crs, **profile) as dataset:
        dataset.update_tags(**tags or {})
        dataset.write(elevation, 1)
    return path


def read_dem(path):
    """Return band 1 in float64, with NaN in voids."""
    with rasterio.open(path) as dataset:
        return dataset.read(1, masked=True).astype(np.float64).filled(np.nan)


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str


def run_cli(*arguments):
    """Run the command in this process."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        status = run_command(list(map(str, arguments)))
    return CommandResult(status, stdout.getvalue(), stderr.getvalue())


def assert_one_line_error(result, *fragments):
    assert result.status != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert all(fragment in result.stderr for fragment in fragments), result.stderr
