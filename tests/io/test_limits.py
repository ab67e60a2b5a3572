"""Past a limit, a command refuses before it allocates. Each run here has a memory cap."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import rasterio

from finedem.core import limits
from finedem.core.errors import InvalidInputError
from tests.io.helpers import list_names
from tests.support import UTM_CRS, UTM_TRANSFORM, generate_terrain, write_dem

# Runs several command lines in one process that may map 3 GB, and prints the status and message of each.
CAPPED_PROGRAM = """
import json
import os
import re, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))
from tests.support import run_cli
print(json.dumps([vars(run_cli(*line.split())) for line in sys.argv[1:]]))
"""
VRT = """<VRTDataset rasterXSize="{size}" rasterYSize="{size}"><GeoTransform>0, 1, 0, 0, 0, -1</GeoTransform>
<VRTRasterBand dataType="Float32" band="1"/></VRTDataset>"""
ASCII_HEADER = "ncols 400000\nnrows 400000\nxllcorner 0\nyllcorner 0\ncellsize 1\n1 2 3\n"
CASES = {
    "upscale dem.tif out.tif --scale 1001": "from 2 to 1000",
    "upscale dem.tif out.tif --res 0.00001": "1000|limit",
    "upscale large.vrt out.tif --scale 100": "past the limit",
    "upscale large.vrt out.tif --scale 3": "needs at least",
    "upscale huge.vrt out.tif --scale 2": "past the limit",
    "upscale strip.tif out.tif --scale 2": "one block|blocks of",
    "upscale claim.asc out.tif --scale 2": "needs at least|has 3 values",
    "upscale claim.flt out.tif --scale 2": "truncated|too small",
    "fill huge.vrt out.tif": "past the limit",
    "fill claim.asc out.tif": "needs at least|has 3 values",
    "grid points.csv out.tif --res 0.000001": "limit",
    "grid points.csv out.tif --res 0.001": "limit|memory|needs at least",
    "compare claim.asc claim.asc": "has 3 values",
    "evaluate claim.asc": "has 3 values",
    "upscale dem.tif out.tif --scale 2 --method huge.safetensors": "limit|at most|larger",
}


def write_inputs(directory):
    write_dem(directory / "dem.tif", generate_terrain())
    (directory / "large.vrt").write_text(VRT.format(size=330_000))
    (directory / "huge.vrt").write_text(VRT.format(size=2 * 10**9))
    (directory / "claim.asc").write_text(ASCII_HEADER)
    (directory / "claim.hdr").write_text(ASCII_HEADER.replace("1 2 3", "nbits 32\npixeltype float"))
    (directory / "claim.flt").write_bytes(bytes(400))
    (directory / "points.csv").write_text("x,y,z\n0,0,1\n300,0,2\n0,300,3\n300,300,5\n")
    with (directory / "huge.safetensors").open("wb") as file:
        file.truncate(limits.MAX_MODEL_BYTES + 1)
    profile = {"tiled": True, "blockxsize": 32768, "blockysize": 16384 + 16, "sparse_ok": True, "compress": "zstd"}
    with rasterio.open(directory / "strip.tif", "w", "GTiff", 100, 100, 1, UTM_CRS, UTM_TRANSFORM, "uint8", **profile):
        pass


def test_commands_refuse_under_a_memory_cap(tmp_path, pytestconfig):
    write_inputs(tmp_path)
    names = list_names(tmp_path)
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    output = subprocess.check_output([sys.executable, "-c", CAPPED_PROGRAM, *CASES], cwd=tmp_path, env=environment)
    for (line, pattern), result in zip(CASES.items(), json.loads(output), strict=True):
        assert result["status"] == 1, line
        assert re.fullmatch(rf"error: .*({pattern}).*\n", result["stderr"]), (line, result["stderr"])
    assert list_names(tmp_path) == names


@pytest.mark.parametrize("scale", [1, 0, -2, 2.0, 2.5, "2", True, None, 1001])
def test_invalid_scale_is_refused(scale):
    with pytest.raises(InvalidInputError, match="integer from 2"):
        limits.check_scale(scale)


def test_array_output_must_fit_in_memory(monkeypatch):
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 10**9)
    limits.check_output_shape((np.int32(70_000), np.int32(70_000)))
    with pytest.raises(InvalidInputError, match=r"needs 19\.6 GB of memory, and the limit is 1\.0 GB"):
        limits.check_output_shape((np.int32(70_000), np.int32(70_000)), in_memory=True)
