"""`train`: trains a model on the user's DEMs, and scores it on blocks that it never saw."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finedem.core.errors import InvalidInputError, require_extra
from finedem.core.model_file import serialize_model_file
from finedem.evaluation.downsampling import DOWNSAMPLING_METHODS
from finedem.evaluation.results import Correction
from finedem.io.atomic import PathLike, write_atomically
from finedem.io.paths import expand_directories
from finedem.methods.registry import load_method
from finedem.operations.train_checkpoints import choose_checkpoint, list_checkpoints, remove_checkpoints
from finedem.operations.train_data import TrainingData, load_fine_data, load_pair_data
from finedem.operations.train_options import DEFAULT_SCALE, ModelChoice, TrainOptions, check_options, choose_model
from finedem.operations.train_scores import HeldOutScore, judge_model
from finedem.tiling import resolve_thread_count

MODEL_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class TrainResult:
    output_path: Path
    arch: str
    init: str | None
    scales: tuple[int, ...]  # What the model file declares, as is `source_types`.
    source_types: tuple[str, ...]
    cell_count: int  # Valid fine cells in use, held-out blocks included.
    step_count: int
    best_step: int  # Of the weights that were written.
    seconds: float
    scale: int | None  # Of the scores. None for the filler.
    downsampling: str | None  # How the scored coarse grids were simulated. None for a pair.
    correction: Correction | None  # A pair's co-registration. Only its horizontal shift is applied.
    test_block_count: int
    scores: tuple[HeldOutScore, ...]  # The baseline's first, and the new model's last.
    is_better: bool  # Than every other method of `scores`.
    verdict: str
    notices: tuple[str, ...]


def choose_downsampling(choice: ModelChoice, source_type: str) -> str:
    """Return how the coarse grids of the held-out blocks are simulated."""
    if not choice.is_published:
        return source_type if source_type in DOWNSAMPLING_METHODS else "area"
    (downsampling,) = load_method(choice.name).source_types
    if source_type not in ("auto", downsampling):
        raise InvalidInputError(f"{choice.name} trains for source type {downsampling}, not {source_type}")
    return downsampling


def check_output_name(output_path: Path, options: TrainOptions) -> None:
    # The suffix also protects a raster that was meant as a second input.
    if output_path.suffix != MODEL_SUFFIX:
        raise InvalidInputError(f"the output must be a model file whose name ends in {MODEL_SUFFIX}, not {output_path}")
    if options.resume and os.path.isfile(output_path) and not list_checkpoints(output_path):  # noqa: PTH113
        raise InvalidInputError(
            f"{output_path} is finished and has no checkpoint: continue with --init and a new output"
        )


def train_model(data: PathLike | Iterable[PathLike], output_path: PathLike, **keywords: Any) -> TrainResult:
    """Train on the fine DEMs in `data`, which are files or directories, and write a model file for `method=`.

    `keywords` are the fields of TrainOptions, such as `coarse`, `arch`, `init`, `scale`, `seconds` and `steps`.
    The file is written even if the model is no better than the shipped one: check the result's `is_better`.
    """
    options, output_path = TrainOptions(**keywords), Path(output_path)
    require_extra("train", "finedem train")
    check_options(options)
    check_output_name(output_path, options)
    choice, thread_count = choose_model(options), resolve_thread_count(options.threads)
    paths = expand_directories(data)
    input_paths = [*paths, *(path for path in (options.coarse, options.init) if path is not None)]
    # The output is locked throughout, so a second job fails now and cannot touch the checkpoint.
    with write_atomically(output_path, overwrite=options.overwrite, input_paths=input_paths) as temporary_path:
        if options.coarse is not None:
            downsampling, training_data = None, load_pair_data(paths, options.coarse, options)
        else:
            downsampling = choose_downsampling(choice, options.source_type)
            init_scales = choice.init.scales if choice.init and choice.is_published else (DEFAULT_SCALE,)
            training_data = load_fine_data(paths, options.scale or init_scales[0], downsampling, options)
        from finedem.training.internal_learning import limit_threads

        with limit_threads(thread_count):
            content, result = run_training(training_data, downsampling, choice, output_path, options)
        temporary_path.write_bytes(content)
    remove_checkpoints(output_path)
    return result


def run_training(
    data: TrainingData, downsampling: str | None, choice: ModelChoice, output_path: Path, options: TrainOptions
) -> tuple[bytes, TrainResult]:
    from finedem.operations.train_run import TrainRun

    checkpoint_path, notices = choose_checkpoint(output_path, data.regions, choice, options), [*data.notices]
    if checkpoint_path.exists():
        notices.append(f"continued from {checkpoint_path}")
    elif options.resume:
        notices.append(f"{output_path} had no checkpoint, so training started at step 0")
    run = TrainRun(data, choice, options)
    state = run.train_weights(checkpoint_path)
    scores = run.score_methods()
    is_better, verdict = judge_model(scores[-1], scores[:-1])
    if choice.init is None and not is_better:
        notices.append(f"training started from random weights: try --init {choice.name}, or a longer --seconds")
    if run.is_pair and is_better:
        notices.append(
            "the scores hold for terrain and land cover like the pair's; elsewhere the model can lose to cubic"
        )
    model_file = run.export_model(state, scores)
    return serialize_model_file(model_file), TrainResult(
        output_path=output_path,
        arch=choice.name,
        init=choice.init_name,
        scales=model_file.scales,
        source_types=model_file.source_types,
        cell_count=data.cell_count,
        step_count=state.step_count,
        best_step=state.best_step,
        seconds=state.duration_s,
        scale=data.scale if model_file.scales else None,
        downsampling=downsampling,
        correction=data.correction,
        test_block_count=len(run.baseline_score.block_errors),
        scores=tuple(scores),
        is_better=is_better,
        verdict=verdict,
        notices=tuple(notices),
    )
