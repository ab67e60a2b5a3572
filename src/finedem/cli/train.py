"""`finedem train`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from finedem.cli import options
from finedem.cli.console import escape_controls, print_json, print_notice, print_table, show_progress

if TYPE_CHECKING:
    from finedem.operations.train import TrainResult


def parse_value(text: str) -> Any:
    """Return the number or Boolean that `text` spells, or else `text`."""
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def print_result(result: TrainResult) -> None:
    for notice in result.notices:
        print_notice(f"note: {notice}")
    if shift := result.correction:
        print(f"Co-registered: moved the fine DEM {shift.east_shift:+.1f} m east and {shift.north_shift:+.1f} m north.")
    print(
        escape_controls(
            f"Trained {result.arch} from {result.init or 'random weights'} for {result.step_count:,} steps "
            f"({result.seconds:.0f} s), and kept the weights of step {result.best_step:,}."
        )
    )
    task = f"at scale {result.scale}" if result.scale else "in simulated voids"
    if result.scale and result.downsampling:
        task += f" from {result.downsampling} downsampling"
    print(f"\nErrors {task}, on {result.test_block_count} held-out test blocks:")
    rows = [
        (
            score.method,
            f"{score.error:.3f}",
            f"{score.ratio:.3f}",
            f"{score.bias:+.3f}",
            "-" if score.slope_error is None else f"{score.slope_error:.2f}",
        )
        for score in result.scores
    ]
    error_header = "RMSE (m)" if result.downsampling else "Std (m)"
    print_table(("Method", error_header, f"Over {result.scores[0].method}", "Bias (m)", "Slope RMSE (deg)"), rows)
    print(f"\n{escape_controls(result.verdict)}")
    declared = f"scale {', '.join(map(str, result.scales))}; source type {', '.join(result.source_types)}"
    print(escape_controls(f"Wrote {result.output_path}" + f" ({declared})" * bool(result.scale)), flush=True)


def run_train(
    data: Annotated[list[str], Argument(metavar="DATA...", help="Fine DEMs: files or directories.")],
    output_path: Annotated[str, Argument(metavar="OUTPUT", help="The model file to write, ending in .safetensors.")],
    coarse: Annotated[
        str | None, Option(metavar="RASTER", help="A real coarse product of the same ground, to learn its errors.")
    ] = None,
    arch: Annotated[
        str | None,
        Option(metavar="NAME", help="A network of `finedem methods`, such as gsugan; or filler. [default: balanced]"),
    ] = None,
    init: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Initial weights: a shipped model, a model file, or none. [default: none; shipped with --coarse]",
        ),
    ] = None,
    scale: Annotated[
        int | None, Option("--scale", "-s", metavar="N", help="Train for this scale only. [default: scored at 3]")
    ] = None,
    source_type: options.SourceType = "auto",
    seconds: Annotated[float | None, Option(metavar="S", help="Train for at most this long. [default: 240]")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Train for at most this many steps.")] = None,
    recipe_option: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A setting of the recipe, such as width=16. Repeatable.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run from its checkpoint.")] = False,
    seed: options.Seed = 0,
    bidx: options.Bidx = 1,
    src_nodata: options.SrcNodata = None,
    encoding: options.Encoding = None,
    variable: options.Variable = None,
    src_crs: options.SrcCrs = None,
    read_options_for: Annotated[
        Literal["both", "fine", "coarse"],
        Option(help="With --coarse, the rasters that the five options above apply to."),
    ] = "both",
    overwrite: options.Overwrite = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Train a model on your own DEMs, for upscale --method OUTPUT. Needs finedem[train]."""
    from finedem.io.band import collect_read_options
    from finedem.operations.train import train_model

    assignments = options.parse_assignments(recipe_option, "--recipe-option")
    read_options = collect_read_options(bidx, src_nodata, encoding, variable, src_crs)
    with show_progress() as progress:
        result = train_model(
            data,
            output_path,
            coarse=coarse,
            arch=arch,
            init=init,
            scale=scale,
            source_type=source_type,
            seconds=seconds,
            steps=steps,
            recipe_options={name: parse_value(value) for name, value in assignments.items()},
            resume=resume,
            seed=seed,
            read_options={} if read_options_for == "coarse" else read_options,
            coarse_read_options={} if read_options_for == "fine" else read_options,
            overwrite=overwrite,
            threads=threads,
            device=device,
            progress=progress,
        )
    print_json(asdict(result)) if as_json else print_result(result)
