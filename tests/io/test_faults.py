"""Faults during each command that writes: no partial output, nothing lost, nothing left over, and a retry works."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pytest
from affine import Affine

from finedem.core.errors import OutputWriteError
from finedem.io.writer import OutputOptions
from tests.io.helpers import list_names, write_raster
from tests.support import UTM_TRANSFORM, CommandResult, assert_one_line_error, generate_terrain, run_cli, write_dem

EARLIER = b"the earlier output"
# Each command's arguments, and its output's name.
COMMANDS = {
    "upscale": ("upscale {input} {output} --scale 2 --method fast", "out.tif"),
    "upscale-cog": ("upscale {input} {output} --scale 2 --method fast --driver COG", "out.tif"),
    "fill": ("fill {input} {output} --method spline", "out.tif"),
    "grid": ("grid {input} {output} --res 1 --method idw", "out.tif"),
    "compare": ("compare {input} {input} --report {output}", "out.html"),
    "evaluate": ("evaluate {input} --method cubic --csv {output}", "out.csv"),
    "train": ("train {input} {output} --init fast --steps 1", "out.safetensors"),
    "demo": ("demo --image {output} --report {output}.html", "out.png"),
}
# The real entry point, paused when the output is complete but not yet in place.
PAUSING_PROGRAM = """
import time
from finedem.cli.app import main
from finedem.io import atomic

def pause(*arguments):
    print("paused", flush=True)
    for _ in range(6000):  # One long sleep would miss a signal that arrives just before it.
        time.sleep(0.02)

atomic.publish_files = pause
main()
"""


class Job:
    def __init__(self, command, directory):
        if command == "train" and not find_spec("torch"):
            pytest.skip("needs finedem[train]")
        self.template, output_name = COMMANDS[command]
        terrain = generate_terrain((288, 288) if command == "train" else (48, 48))
        if command == "grid":
            self.input_path = directory / "points.csv"
            rows = [(column, row, z) for (row, column), z in np.ndenumerate(terrain)]
            np.savetxt(self.input_path, rows, "%.2f", ",", header="x,y,z", comments="")
        else:
            terrain[20:22, 20:22] = np.nan if command == "fill" else 1000
            self.input_path = write_dem(directory / "dem.tif", terrain)
        self.input_content = self.input_path.read_bytes()
        self.output_path = directory / "results" / output_name
        self.output_path.parent.mkdir()
        self.output_path.write_bytes(EARLIER)

    def build_arguments(self, overwrite=True):
        words = [word.format(input=self.input_path, output=self.output_path) for word in self.template.split()]
        return [*words, "--threads", "1", *(["--overwrite"] if overwrite else [])]

    def assert_nothing_changed(self):
        assert self.input_path.read_bytes() == self.input_content
        assert self.output_path.read_bytes() == EARLIER
        # A training run keeps its checkpoint for --resume.
        assert [name for name in list_names(self.output_path.parent) if "checkpoint" not in name] == [
            self.output_path.name
        ]

    def assert_retry_works(self):
        result = run_cli(*self.build_arguments())
        assert result.status == 0, result.stderr
        assert self.output_path.stat().st_size > len(EARLIER)
        assert set(list_names(self.output_path.parent)) <= {self.output_path.name, "out.png.html"}

    @contextmanager
    def start_paused(self):
        arguments = [sys.executable, "-c", PAUSING_PROGRAM, *self.build_arguments()]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "paused\n" in process.stdout, process.stderr.read()
                yield process
            finally:
                process.kill()


@pytest.fixture(params=COMMANDS)
def job(request, tmp_path):
    return Job(request.param, tmp_path)


@contextmanager
def limit_file_size(byte_count):
    """Writes past the limit fail as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def run_process(arguments, prefix=()):
    command = [*prefix, sys.executable, "-c", "from finedem.cli.app import main; main()", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    return CommandResult(process.returncode, process.stdout, process.stderr)


def test_second_job_is_refused_and_a_killed_one_is_cleaned_up(job):
    with job.start_paused():
        assert_one_line_error(run_cli(*job.build_arguments()), "another job")
    assert job.output_path.read_bytes() == EARLIER
    assert any(name.endswith(".finedem-tmp") for name in list_names(job.output_path.parent))
    job.assert_retry_works()


@pytest.mark.parametrize(
    ("command", "signal_number"),
    # A training process takes many seconds to start, so it is only killed, above.
    [(name, signal.SIGTERM if name == "upscale-cog" else signal.SIGINT) for name in COMMANDS if name != "train"],
)
def test_interrupt(tmp_path, command, signal_number):
    job = Job(command, tmp_path)
    with job.start_paused() as process:
        process.send_signal(signal_number)
        assert (process.wait(20), process.stderr.read()) == (130, "interrupted\n")
    job.assert_nothing_changed()


def test_full_disk(job, capfd):
    with limit_file_size(60):
        result = run_cli(*job.build_arguments())
    assert_one_line_error(result, "cannot write")
    assert capfd.readouterr().err == ""
    job.assert_nothing_changed()


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("name", ["dem.tif", "cog.tif", "dem.asc", "dem.flt"])
def test_disk_that_fills_during_the_last_write(tmp_path, name, thread_count):
    terrain, options = generate_terrain((260, 260)), OutputOptions("COG" if name == "cog.tif" else None)
    write_raster(path := tmp_path / name, terrain, options=options)
    size = path.stat().st_size
    (path := tmp_path / "results" / name).parent.mkdir()
    for shortfall in (1, 3000, size // 2):
        with limit_file_size(size - shortfall), pytest.raises(OutputWriteError, match="disk is full"):
            write_raster(path, terrain, options=options, thread_count=thread_count)
        assert list_names(path.parent) == []


def test_no_write_permission(job):
    prefix = []
    if os.geteuid() == 0:  # Root ignores permissions unless it drops this capability.
        prefix = ["setpriv", "--bounding-set=-dac_override"]
        if not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode:
            pytest.skip("needs setpriv when run as root")
    job.output_path.parent.chmod(0o555)
    result = run_process(job.build_arguments(), prefix)
    job.output_path.parent.chmod(0o755)
    assert_one_line_error(result, "no write permission")
    job.assert_nothing_changed()


def test_existing_output(job):
    assert_one_line_error(run_cli(*job.build_arguments(overwrite=False)), "--overwrite")
    job.assert_nothing_changed()


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "demo"])
def test_truncated_input(tmp_path, command):
    job = Job(command, tmp_path)
    job.input_content = job.input_content[: len(job.input_content) * 3 // 4]
    if command == "grid":  # Within the y of a row; a table cut between rows is a valid table.
        job.input_content = job.input_content.rpartition(b"\n")[0].rpartition(b",")[0][:-1]
    job.input_path.write_bytes(job.input_content)
    assert_one_line_error(run_cli(*job.build_arguments()), job.input_path.name)
    job.assert_nothing_changed()


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "demo"])
def test_input_named_as_the_output(tmp_path, command):
    job = Job(command, tmp_path)
    job.output_path.unlink()
    job.output_path.symlink_to(job.input_path)
    assert_one_line_error(run_cli(*job.build_arguments()), "also an input")
    assert job.input_path.read_bytes() == job.input_content


def test_last_tile_is_not_taken_for_a_forgotten_output(tmp_path):
    transforms = [UTM_TRANSFORM @ Affine.translation(64 * index, 0) for index in range(3)]
    paths = [write_dem(tmp_path / f"{index}.tif", generate_terrain(), each) for index, each in enumerate(transforms)]
    content = paths[-1].read_bytes()
    assert_one_line_error(run_cli("upscale", *paths, "--scale", 2, "--overwrite"), "one more input tile")
    assert paths[-1].read_bytes() == content


def test_failure_of_a_late_tile_leaves_no_output(tmp_path):
    path = write_dem(tmp_path / "dem.tif", np.tile(generate_terrain(), (17, 17)), tiled=True)
    os.truncate(path, path.stat().st_size - 300_000)
    result = run_cli("upscale", path, tmp_path / "out.tif", "--scale", 2, "--method", "nearest")
    assert_one_line_error(result, "dem.tif", "truncated")
    assert list_names(tmp_path) == ["dem.tif"]
