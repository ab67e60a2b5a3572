"""Progress reporting, independent of any display."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, float, float], None]
"""Receives a task's description, its completed amount and its total amount."""


def ignore_progress(description: str, completed: float, total: float) -> None:
    """The default ProgressCallback."""
