"""Terminal output. Results go to stdout; notices and progress go to stderr. Text from files stays text."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from finedem.core.progress import ProgressCallback, ignore_progress


def escape_controls(text: str) -> str:
    """Show control characters, such as a terminal escape in a file name, as their escape codes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_notice(text: str) -> None:
    print(escape_controls(text), file=sys.stderr)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, with the columns that start with a digit or a sign on the right. Nothing is truncated."""
    table = [[escape_controls(str(cell)) for cell in row] for row in (headers, *rows)]
    columns = []
    for column in zip(*table, strict=True):
        is_numeric = all(cell[:1] in "0123456789+-" for cell in column[1:])
        width = max(map(len, column))
        columns.append([cell.rjust(width) if is_numeric else cell.ljust(width) for cell in column])
    print("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)), flush=True)


def replace_nonfinite(value: Any) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return None
        case dict():
            return {key: replace_nonfinite(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(replace_nonfinite, value))
    return value


def print_json(value: object) -> None:
    """Print strict JSON: NaN and infinities become null."""
    print(json.dumps(replace_nonfinite(value), indent=2, default=str), flush=True)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich import progress as rich_progress
    from rich.console import Console

    columns = (
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
    )
    with rich_progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        task = display.add_task("Starting", total=None)

        def update_progress(description: str, completed: float, total: float) -> None:
            if completed < display.tasks[0].completed:
                display.reset(task)
            display.update(task, description=escape_controls(description), completed=completed, total=total)

        yield update_progress
