"""The options and terminal output that `compare`, `evaluate` and `demo` share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Option

from finedem.cli.console import escape_controls, print_notice, print_table

if TYPE_CHECKING:
    from finedem.evaluation.results import Evaluation, MethodScore

Report = Annotated[str | None, Option("--report", metavar="HTML", help="Write a report: one offline HTML file.")]
Csv = Annotated[str | None, Option("--csv", metavar="PATH", help="Write the metrics as CSV.")]
Hydrology = Annotated[bool, Option("--hydrology", help="Also score closed depressions and the stream network.")]


def print_lines(lines: Iterable[str]) -> None:
    print("\n".join(map(escape_controls, lines)), flush=True)


def print_notes(notices: Iterable[str]) -> None:
    for notice in notices:
        print_notice(f"note: {notice}")


def print_written_paths(*paths: object) -> None:
    if written := [str(path) for path in paths if path is not None]:
        print_lines([f"Wrote {' and '.join(written)}"])


def print_hydrology(scores: Sequence[MethodScore], unit: str) -> None:
    from finedem.evaluation import tables

    print()
    print_table(*tables.build_hydrology_table(scores, unit))
    print_lines([tables.describe_hydrology(scores[0])])


def print_evaluation(evaluation: Evaluation, with_hydrology: bool = False) -> None:
    from finedem.evaluation import tables

    print_lines([*tables.describe_setup(evaluation), ""])
    print_table(*tables.build_score_table(evaluation))
    if with_hydrology:
        print_hydrology(evaluation.scores, evaluation.unit)
    print_lines(["", tables.describe_winner(evaluation)])
