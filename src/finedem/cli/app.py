"""The `finedem` command: registers the subcommands and turns every expected failure into one line."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import finedem
from finedem.cli.console import print_notice
from finedem.core.errors import FinedemError

COMMAND_NAMES = ("demo", "upscale", "fill", "grid", "evaluate", "compare", "train", "methods")
INTERRUPTED_STATUS = 130
GC_THRESHOLD = 50_000  # Imports allocate many objects and free none, so frequent collections only delay the start.


def print_version(requested: bool) -> None:
    if requested:
        print(f"finedem {finedem.__version__}")
        raise typer.Exit


def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Upscale digital elevation models, fill voids and grid survey points. Start with `finedem demo`."""


def build_app(command_names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(parse_global_options)
    for name in command_names:
        app.command(name)(getattr(import_module(f"finedem.cli.{name}"), f"run_{name}"))
    return app


def run_command(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    arguments = list(arguments) or ["--help"]
    command = typer.main.get_command(build_app(arguments[:1] if arguments[0] in COMMAND_NAMES else COMMAND_NAMES))
    try:
        return command.main(arguments, "finedem", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, status = error.format_message(), error.exit_code
    except (FinedemError, OSError) as error:
        message, status = str(error), 1
    except MemoryError as error:
        message, status = f"out of memory: {error}", 1
    print_notice(f"error: {' '.join(message.splitlines())}")
    return status


def main() -> None:
    # Tiles already occupy every core, and starting OpenBLAS's own pool delays every command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Remove temporary files, as on Ctrl-C.
    gc.set_threshold(GC_THRESHOLD)
    status = run_command(sys.argv[1:])
    if status == INTERRUPTED_STATUS:
        print_notice("interrupted")
        os._exit(status)  # Temporary files are gone; do not wait for running tiles.
    gc.freeze()  # Skip the collections at shutdown; exit handlers still run.
    sys.exit(status)
