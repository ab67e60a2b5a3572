"""`finedem train` on fine DEMs: the command, its guards and its checkpoints."""

import json
import subprocess
import sys

import numpy as np
import pytest
from affine import Affine

import finedem
from finedem.core.errors import InvalidInputError, OutputWriteError
from finedem.core.model_file import read_model_file
from finedem.operations import train_data, train_run
from finedem.operations.train_options import TrainOptions
from finedem.operations.train_scores import HeldOutScore, judge_model
from tests.support import assert_one_line_error, generate_terrain, read_dem, read_sample_dem, run_cli, write_dem

TRANSFORM = Affine(2, 0, 600_000, 0, -2, 5_200_000)
QUICK = {"arch": "fast", "threads": 1, "recipe_options": {"batch_size": 4, "patch_size": 16}}
QUICK_FLAGS = ("--arch", "fast", "--threads", 1, "--recipe-option", "batch_size=4", "--recipe-option", "patch_size=16")


@pytest.fixture
def dem_path(tmp_path):
    return write_dem(tmp_path / "dem.tif", generate_terrain((240, 240)), TRANSFORM)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "modèle [1].safetensors"


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def load_regions(*paths):
    return train_data.load_fine_data(paths, 3, "area", TrainOptions())


def test_training_from_scratch_learns_and_admits_that_the_shipped_model_is_better(tmp_path, model_path):
    # On synthetic terrain, which the shipped model never saw, a few steps can beat it.
    dem_path = write_dem(tmp_path / "dem.tif", read_sample_dem(), TRANSFORM)
    result = run_cli("train", dem_path, model_path, "--steps", 20, *QUICK_FLAGS)
    ratios = {name: score["ratio"] for name, score in read_model_file(model_path).provenance["held_out"].items()}
    assert result.status == 0
    assert ratios["fast"] < ratios["new model"] < ratios["cubic"] == 1
    assert "The new model is worse than fast" in result.stdout
    assert "--init fast" in result.stderr
    assert list_names(dem_path.parent) == sorted([dem_path.name, model_path.name])


def test_the_model_runs_at_any_scale_without_torch(dem_path, model_path, tmp_path):
    finedem.train_model(dem_path, model_path, init="fast", steps=2, **QUICK)
    script = "import sys; sys.modules['torch'] = sys.modules['onnx'] = None; from finedem.cli.app import main; main()"
    arguments = ["upscale", dem_path, tmp_path / "out.tif", "--scale", "2", "--method", model_path]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert read_dem(tmp_path / "out.tif").shape == (480, 480)


def test_the_file_declares_only_what_was_trained(dem_path, model_path):
    flags = ("--init", "fast", "--scale", 2, "--source-type", "point", "--steps", 2, "--json")
    result = json.loads(run_cli("train", dem_path, model_path, *flags, *QUICK_FLAGS).stdout)
    model_file = read_model_file(model_path)
    assert (model_file.scales, model_file.source_types) == ((2,), ("point",))
    assert (result["scale"], result["downsampling"], result["is_better"]) == (2, "point", False)
    assert str(dem_path.parent) not in json.dumps(model_file.provenance)


def test_the_seed_fixes_the_weights(dem_path, tmp_path):
    paths = [tmp_path / f"{index}.safetensors" for index in range(3)]
    for path, seed in zip(paths, (1, 1, 2), strict=True):
        finedem.train_model(dem_path, path, steps=5, seed=seed, **QUICK)
    first, repeated, other = (read_model_file(path).digest for path in paths)
    assert first == repeated != other


def test_a_harmful_run_stops_early_and_keeps_the_initial_weights(dem_path, model_path, monkeypatch):
    monkeypatch.setitem(train_run.VALIDATION_INTERVALS, "cpu", 3)
    options = QUICK | {"recipe_options": QUICK["recipe_options"] | {"adam_lr": 0.3, "muon_lr": 0.3}}
    monkeypatch.setattr(train_run, "VALIDATION_COUNT", 100)
    result = finedem.train_model(dem_path, model_path, init="fast", steps=200, **options)
    assert (result.best_step, result.is_better) == (0, False)
    assert result.step_count < 100
    assert result.scores[-1].error == pytest.approx(result.scores[-2].error)


@pytest.mark.parametrize(
    ("arch", "options", "labels"),
    [
        ("srcnn", {"width": 8, "batch_size": 4}, ["cubic", "balanced", "new model"]),
        ("gsugan", {"width": 2, "discriminator_width": 2, "batch_size": 1}, ["cubic", "balanced", "new model"]),
    ],
)
def test_a_published_architecture_trains_for_another_scale(tmp_path, model_path, arch, options, labels):
    dem_path = write_dem(tmp_path / "dem.tif", generate_terrain((300, 400)), TRANSFORM)
    result = finedem.train_model(dem_path, model_path, arch=arch, scale=2, steps=2, threads=1, recipe_options=options)
    assert [score.method for score in result.scores] == labels
    assert read_model_file(model_path).architecture == arch
    assert np.isfinite(finedem.upscale_dem(generate_terrain((20, 20)), 2, method=model_path)).all()


def test_the_filler_trains_and_fills(dem_path, model_path):
    options = {"patch_size": 32, "batch_size": 2, "patches_per_mask": 2, "masks_per_shuffle": 2}
    result = finedem.train_model(dem_path, model_path, arch="filler", steps=2, threads=1, recipe_options=options)
    assert [score.method for score in result.scores] == ["idw", "spline", "learned", "new model"]
    dem = generate_terrain()
    dem[20:30, 20:30] = np.nan
    assert np.isfinite(finedem.fill_voids(dem, method=model_path)).all()


@pytest.mark.parametrize(
    ("error", "block_errors", "expected"),
    [
        (0.8, (0.7, 0.8, 0.95), "better than balanced"),
        (0.899, (0.899, 0.899, 0.899), "no better than balanced"),
        (0.8, (0.1, 0.95, 0.95), "no better than balanced"),
        (0.95, (0.95, 0.95, 0.95), "worse than balanced"),
        (float("inf"), (), "worse than balanced"),
    ],
)
def test_the_verdict_is_against_the_best_other_method(error, block_errors, expected):
    others = [HeldOutScore(name, x, x, 0, None, (x, x, x)) for name, x in (("cubic", 1.0), ("balanced", 0.9))]
    is_better, verdict = judge_model(HeldOutScore("new", error, error, 0, None, block_errors), others)
    assert verdict.startswith(f"The new model is {expected}")
    assert is_better == expected.startswith("better")


class TestData:
    def test_tiles_equal_the_whole_in_any_unit_and_orientation(self, tmp_path, dem_path):
        dem = read_dem(dem_path)
        tile_paths = [
            write_dem(
                tmp_path / f"{column}.tif", dem[:, column : column + 120], TRANSFORM @ Affine.translation(column, 0)
            )
            for column in (0, 120)
        ]
        south_up = TRANSFORM @ Affine(1, 0, 0, 0, -1, 240)
        feet_path = write_dem(tmp_path / "feet.tif", dem[::-1] / 0.3048, south_up, "EPSG:32632+8228")
        for paths in (tile_paths, [feet_path]):
            (region,) = load_regions(*paths).regions
            np.testing.assert_allclose(region.reference, dem, atol=1e-3)

    def test_ground_that_two_files_cover_is_used_once(self, tmp_path, dem_path):
        copy_path = write_dem(tmp_path / "4m.tif", read_dem(dem_path)[::2, ::2], TRANSFORM @ Affine.scale(2))
        other_path = write_dem(tmp_path / "far.tif", generate_terrain((90, 90)), TRANSFORM, "EPSG:32633")
        regions = load_regions(dem_path, copy_path, other_path).regions
        assert sorted(region.coarse.info.name == str(other_path) for region in regions) == [False, True]

    def test_a_huge_raster_is_sampled(self, tmp_path, monkeypatch):
        source_path = write_dem(tmp_path / "source.tif", generate_terrain((500, 500)))
        (tmp_path / "huge.vrt").write_text(
            '<VRTDataset rasterXSize="300000" rasterYSize="300000"><GeoTransform>0,1,0,0,0,-1</GeoTransform>'
            '<VRTRasterBand dataType="Float32" band="1"><SimpleSource resampling="bilinear">'
            f'<SourceFilename>{source_path}</SourceFilename><SrcRect xOff="0" yOff="0" xSize="500" ySize="500"/>'
            '<DstRect xOff="0" yOff="0" xSize="300000" ySize="300000"/></SimpleSource></VRTRasterBand></VRTDataset>'
        )
        monkeypatch.setattr(train_data, "MAX_CELL_COUNT", 2 * 10**6)
        data = load_regions(tmp_path / "huge.vrt")
        assert len(data.regions) == 2
        assert "random sample" in data.notices[0]


class TestCheckpoints:
    @pytest.fixture
    def interrupted_options(self, dem_path, model_path, monkeypatch):
        """Interrupt a run of 12 steps at its ninth."""

        def interrupt(description, completed, total):
            if description == "Training" and completed > 0.6:
                raise KeyboardInterrupt

        monkeypatch.setattr(train_run, "CHECKPOINT_INTERVAL_S", 0)
        with pytest.raises(KeyboardInterrupt):
            finedem.train_model(dem_path, model_path, steps=12, progress=interrupt, **QUICK)
        assert [name.rsplit(".")[-1] for name in list_names(dem_path.parent)] == ["tif", "checkpoint"]
        return QUICK | {"steps": 12}

    @pytest.mark.parametrize(
        ("changes", "expected_step_count"), [({}, 4), ({"resume": True, "steps": 14}, 6), ({"seed": 1}, 12)]
    )
    def test_a_retry_continues_only_the_same_run(
        self, dem_path, model_path, interrupted_options, changes, expected_step_count
    ):
        steps = []

        def record_step(description, completed, total):
            steps.extend([completed] * (description == "Training" and completed < total))

        finedem.train_model(dem_path, model_path, progress=record_step, **interrupted_options | changes)
        assert len(steps) == expected_step_count
        assert list_names(dem_path.parent) == sorted([dem_path.name, model_path.name])

    def test_resuming_with_other_blocks_is_refused(self, dem_path, model_path, interrupted_options):
        with pytest.raises(InvalidInputError, match="other data or settings"):
            finedem.train_model(dem_path, model_path, resume=True, seed=1, **interrupted_options)

    def test_a_second_job_at_the_same_output_is_refused(self, dem_path, model_path):
        refusals = []

        def start_second_job(description, completed, total):
            with pytest.raises(OutputWriteError, match="another job") as refusal:
                finedem.train_model(dem_path, model_path, steps=1, **QUICK)
            refusals.append(refusal)

        finedem.train_model(dem_path, model_path, steps=1, progress=start_second_job, **QUICK)
        assert refusals


class TestRefusals:
    @pytest.mark.parametrize(
        ("flags", "fragment"),
        [
            (("--arch", "zssr"), "arch must be one of"),
            (("--init", "cubic"), "init must be a model file"),
            (("--init", "missing.safetensors"), "does not exist"),
            (("--init", "fast", "--arch", "edsr"), "has architecture fast"),
            (("--scale", 1), "scale must be"),
            (("--scale", 6), "from 2 to 4"),
            (("--steps", 0), "steps must be"),
            (("--seconds", "nan"), "seconds must be"),
            (("--source-type", "srtm1"), "--coarse"),
            (("--device", "tpu"), "device must be"),
            (("--recipe-option", "colour=1"), "unknown recipe option"),
            (("--recipe-option", "patch_size=many"), "a multiple of 8"),
            (("--recipe-option", "muon_lr=-1"), "a number from 0"),
        ],
    )
    def test_bad_options(self, dem_path, model_path, flags, fragment):
        assert_one_line_error(run_cli("train", dem_path, model_path, *flags), fragment)
        assert list_names(dem_path.parent) == [dem_path.name]

    @pytest.mark.parametrize(
        ("dem", "fragment"),
        [
            (np.ones((1, 1)), "too few"),
            (generate_terrain((1, 500)), "too few"),
            (generate_terrain((40, 40)), "too few"),
            (np.full((200, 200), 5.0), "too few"),
            (np.full((200, 200), np.nan), "too few"),
            (np.indices((200, 200)).sum(0) * 0.3, "planar"),
            (np.where((np.indices((200, 200)) % 60 == 0).all(0), np.nan, generate_terrain((200, 200))), "void-free"),
        ],
    )
    def test_unusable_data(self, tmp_path, model_path, dem, fragment):
        path = write_dem(tmp_path / "dem.tif", dem.astype(np.float32), TRANSFORM)
        assert_one_line_error(run_cli("train", path, model_path, "--steps", 2, "--arch", "fast"), fragment)
        assert list_names(tmp_path) == [path.name]

    def test_existing_files_are_protected(self, dem_path, model_path):
        model_path.write_bytes(b"earlier")
        assert_one_line_error(run_cli("train", dem_path, model_path), "--overwrite")
        assert_one_line_error(run_cli("train", dem_path, model_path, "--resume", "--overwrite"), "no checkpoint")
        assert_one_line_error(run_cli("train", dem_path, dem_path, "--overwrite"), ".safetensors")
        assert_one_line_error(run_cli("train", dem_path.with_name("missing"), model_path, "--overwrite"), "not exist")
        assert model_path.read_bytes() == b"earlier"
