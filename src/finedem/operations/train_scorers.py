"""The scorers of held-out blocks for upscaling and for void filling."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from finedem.core.model_file import ModelFile, serialize_model_file
from finedem.core.neighborhoods import reduce_squares
from finedem.core.raster import ArrayRaster
from finedem.core.resampling import CUBIC_RADIUS
from finedem.core.source_types import SourceProfile
from finedem.evaluation.error_sums import ErrorSums
from finedem.evaluation.metrics import sum_errors
from finedem.evaluation.task import TaskOptions
from finedem.methods import published, upscaler
from finedem.methods.base import Method
from finedem.methods.baselines import BLURRED_CUBIC
from finedem.methods.registry import DEFAULT_METHOD, load_method
from finedem.operations.compare_alignment import compute_row_cell_sizes
from finedem.operations.evaluate_fill import FillTask
from finedem.operations.evaluate_upscale import PAIR_METHODS
from finedem.operations.train_options import DEFAULT_SCALE, ModelChoice, TrainOptions
from finedem.operations.train_scores import NEW_MODEL_NAME, QUANTILE_STRIDE, BlockScorer
from finedem.operations.upscale_plan import UpscaleOptions, choose_source, plan_upscaling
from finedem.tiling import map_windows, predict_window, resolve_thread_count
from finedem.training.holdout import Block


def sum_block_error(result: np.ndarray, block: Block, score_mask: np.ndarray | None) -> ErrorSums:
    sizes, scale = compute_row_cell_sizes(block.region.coarse.info, block.window), block.region.scale
    fine_sizes = sizes and (sizes[0].repeat(scale) / scale, sizes[1].repeat(scale) / scale)
    return sum_errors(result, block.reference, fine_sizes, 1.0, score_mask, QUANTILE_STRIDE)


def compute_score_mask(block: Block) -> np.ndarray:
    """Exclude cells within cubic's reach of a void or an edge, where GDAL falls back to a worse kernel."""
    valid_mask = np.isfinite(block.region.coarse.read_window(block.window.expand(CUBIC_RADIUS)))
    mask, scale = reduce_squares(valid_mask, 2 * CUBIC_RADIUS + 1, np.logical_and), block.region.scale
    return mask.repeat(scale, 0).repeat(scale, 1)


def resolve_method(method: str | ModelFile) -> Method:
    if isinstance(method, str):
        return BLURRED_CUBIC if method == BLURRED_CUBIC.name else load_method(method)
    return (upscaler if method.architecture == "upscaler" else published).wrap_model_file(NEW_MODEL_NAME, method)


class UpscaleScorer(BlockScorer):
    baseline_name = "cubic"

    def __init__(
        self,
        blocks: Sequence[Block],
        template: ModelFile,
        pair_source: SourceProfile | None,
        choice: ModelChoice,
        options: TrainOptions,
    ) -> None:
        """Every method gets the source type that `upscale` chooses by default for a model like `template`."""
        method, method_options = resolve_method(template), {}
        if method.required_extra:  # It trains ZSSR on each region, so only one is scored.
            blocks = [block for block in blocks if block.region is blocks[0].region]
            if step_count := options.recipe_options.get("zssr_steps"):
                method_options["steps"] = step_count
        self.blocks, self.choice, self.removes_bias = blocks, choice, pair_source is not None
        regions = dict.fromkeys(block.region for block in blocks)
        self.sources = {region: pair_source or choose_source(region.coarse, method, "auto") for region in regions}
        self.options = UpscaleOptions(
            threads=options.threads,
            device=options.device,
            seed=options.seed,
            method_options=method_options,
            progress=options.progress,
        )

    def sum_block_errors(self, method: str | ModelFile) -> list[ErrorSums]:
        resolved = resolve_method(method)
        predictors = {
            region: plan_upscaling(region.coarse, region.scale, resolved, self.options, source, None).predictor
            for region, source in self.sources.items()
        }

        def score_block(block: Block) -> ErrorSums:
            region, window = block
            result = predict_window(region.coarse, predictors[region], window.refine(region.scale))["elevation"]
            return sum_block_error(result, block, compute_score_mask(block))

        return [sums for _, sums in map_windows(score_block, self.blocks, self.options.threads)]  # type: ignore[arg-type]

    def list_competitors(self) -> dict[str, str | ModelFile]:
        choice, scale = self.choice, self.blocks[0].region.scale
        shipped_name = DEFAULT_METHOD if choice.is_published and scale != DEFAULT_SCALE else choice.name
        competitors: dict[str, str | ModelFile] = {
            name: name for name in (*PAIR_METHODS * self.removes_bias, shipped_name)
        }
        source_types = {source.source_type for source in self.sources.values()}
        for label, init in choice.user_models.items():
            if scale in init.scales and source_types <= set(init.source_types):
                competitors[label] = init
        return competitors


class FillScorer(BlockScorer):
    """Removes the same seeded discs from each block for every method."""

    baseline_name = FillTask.baseline

    def __init__(self, blocks: Sequence[Block], choice: ModelChoice, options: TrainOptions) -> None:
        task, generator = (
            FillTask(TaskOptions(resolve_thread_count(options.threads))),
            np.random.default_rng(options.seed),
        )
        rasters = [ArrayRaster(block.reference) for block in blocks]
        cases = [task.build_case(raster, raster.window, generator) for raster in rasters]
        self.cases = [(block, case) for block, case in zip(blocks, cases, strict=True) if case]
        self.choice = choice

    def sum_block_errors(self, method: str | ModelFile) -> list[ErrorSums]:
        if isinstance(method, str):
            return [sum_block_error(case.predict(method), block, case.score_mask) for block, case in self.cases]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "filler.safetensors")
            path.write_bytes(serialize_model_file(method))
            return self.sum_block_errors(str(path))

    def list_competitors(self) -> dict[str, str | ModelFile]:
        return {"spline": "spline", "learned": "learned", **self.choice.user_models}
