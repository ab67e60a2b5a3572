"""The report and CSV files of `compare`, `evaluate` and `demo`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from finedem.core.errors import InvalidInputError
from finedem.io.atomic import PathLike, check_output, write_atomically


@dataclass(frozen=True)
class ResultFiles:
    """Creating it checks the paths, so that a refusal comes before the work."""

    report: PathLike | None = None
    csv: PathLike | None = None
    overwrite: bool = False
    input_paths: Sequence[PathLike] = ()

    def __post_init__(self) -> None:
        paths = [path for path in (self.report, self.csv) if path is not None]
        if len({Path(path).resolve() for path in paths}) < len(paths):
            raise InvalidInputError(f"each output needs its own path: {self.report}")
        for path in paths:
            check_output(path, overwrite=self.overwrite, input_paths=self.input_paths)

    def write_text(self, path: PathLike, text: str) -> None:
        with write_atomically(path, overwrite=self.overwrite, input_paths=self.input_paths) as temporary_path:
            temporary_path.write_text(text, "utf-8", errors="backslashreplace", newline="")
