"""The errors that finedem raises for a cause that the user can correct. Each message is one line."""

from importlib.util import find_spec


class FinedemError(Exception):
    """Base class. The CLI prints the message and exits with status 1."""


class InvalidInputError(FinedemError, ValueError):
    """A file, array or option is malformed, ambiguous or past a limit."""


class InputNotFoundError(FinedemError, FileNotFoundError):
    """An input path does not exist."""


class OutputExistsError(FinedemError, FileExistsError):
    """The output path exists and `overwrite` is false."""


class OutputWriteError(FinedemError, OSError):
    """The output cannot be written."""


class MissingExtraError(FinedemError, ImportError):
    """A feature needs an optional dependency that is not installed."""


EXTRA_MODULES = {"train": "torch", "xarray": "rioxarray"}


def require_extra(extra: str, feature: str) -> None:
    if find_spec(EXTRA_MODULES[extra]) is None:
        raise MissingExtraError(f"{feature} needs finedem[{extra}]: run pip install '.[{extra}]' in finedem's checkout")
