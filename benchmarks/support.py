"""Timing, tables and data access that the benchmarks share."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FINEDEM = str(Path(sys.executable).with_name("finedem"))


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_command(command: Sequence[object], repeat_count: int = 1) -> Measurement:
    """Run `command` and return its fastest run. GNU time keeps this process's memory out of the child's peak."""
    measurements = []
    for _ in range(repeat_count):
        with tempfile.NamedTemporaryFile("r") as usage_file:
            start_time = time.perf_counter()
            process = subprocess.run(
                ["time", "-f", "%U %S %M", "-o", usage_file.name, *map(str, command)], capture_output=True, text=True
            )
            wall_seconds = time.perf_counter() - start_time
            if process.returncode:
                raise RuntimeError(f"{command} exited with status {process.returncode}: {process.stderr}")
            user_seconds, system_seconds, peak_kilobytes = map(float, usage_file.read().split())
        measurements.append(Measurement(wall_seconds, user_seconds + system_seconds, peak_kilobytes / 1024))
    return min(measurements, key=lambda measurement: measurement.wall_seconds)


def time_function(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the wall-clock seconds of the fastest call."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def print_markdown_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is ready."""
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def read_manifest(directory: Path, split: str | None = None) -> list[dict]:
    entries = map(json.loads, (directory / "manifest.jsonl").read_text().splitlines())
    return [entry for entry in entries if split is None or entry["split"] == split]


def read_elevation(path: Path) -> np.ndarray:
    """Return band 1 in float64, with NaN in voids."""
    import rasterio

    with rasterio.open(path) as dataset:
        return dataset.read(1, masked=True).astype(np.float64).filled(np.nan)
