"""Where the checkpoints of `train` are kept, and which one a run continues."""

import glob
import zlib
from collections.abc import Iterable
from pathlib import Path

from finedem.core.errors import InvalidInputError
from finedem.operations.train_options import ModelChoice, TrainOptions
from finedem.training.holdout import Region

SUFFIX = ".checkpoint"
MAX_NAME_LENGTH = 48  # Characters of the output's name, which keeps the whole within the file system's limit.


def get_prefix(output_path: Path) -> str:
    name = output_path.stem
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[:MAX_NAME_LENGTH]}{compute_checksum([name])}"


def compute_checksum(values: Iterable[object]) -> str:
    return f"{zlib.crc32(ascii(list(values)).encode()):08x}"


def list_checkpoints(output_path: Path, suffix: str = SUFFIX) -> list[Path]:
    checksum = "[0-9a-f]" * 8
    pattern = f"{glob.escape(get_prefix(output_path))}.{checksum}-{checksum}{suffix}"
    return sorted(output_path.parent.glob(pattern), key=lambda path: path.stat().st_mtime)


def choose_checkpoint(output_path: Path, regions: Iterable[Region], choice: ModelChoice, options: TrainOptions) -> Path:
    """Return the checkpoint's path. The same command continues it; `resume` also accepts other limits.

    The name holds a checksum of the data and the settings. Continuing with others could train on the test blocks.
    """
    arrays = (array for region in regions for array in (region.coarse.array, region.reference))
    settings = [choice.name, choice.init and choice.init.digest, options.scale, options.source_type, options.seed]
    run_checksum = compute_checksum([*map(zlib.crc32, arrays), *settings, sorted(options.recipe_options.items())])
    stem = f"{get_prefix(output_path)}.{run_checksum}-"
    path = output_path.with_name(f"{stem}{compute_checksum([options.steps, options.seconds])}{SUFFIX}")
    if not options.resume or not (paths := list_checkpoints(output_path)):
        return path
    if matching_paths := [each for each in paths if each.name.startswith(stem)]:
        return matching_paths[-1]
    raise InvalidInputError(f"{paths[-1]} is from other data or settings: repeat them, or omit --resume to start again")


def remove_checkpoints(output_path: Path) -> None:
    for path in (*list_checkpoints(output_path), *list_checkpoints(output_path, f"{SUFFIX}.tmp")):
        path.unlink(missing_ok=True)
