import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from finedem.backends.network import load_network
from finedem.core import model_file as model_file_module
from finedem.core.errors import FinedemError, InputNotFoundError, InvalidInputError
from finedem.core.model_file import (
    FORMAT_VERSION,
    METADATA_KEY,
    build_upscaler_constants,
    read_model_file,
    serialize_model_file,
)
from finedem.methods.registry import WEIGHTS_DIRECTORY
from tests.support import assert_one_line_error, generate_terrain, run_cli, write_dem

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
VERSION_1_PATH = DATA_DIRECTORY / "format-1.safetensors"


def write_modified_metadata(path, **changes):
    with safe_open(VERSION_1_PATH, "numpy") as file:
        metadata = json.loads(file.metadata()[METADATA_KEY]) | changes
    metadata = {key: value for key, value in metadata.items() if value is not None}
    save_file(load_file(VERSION_1_PATH), path, {METADATA_KEY: json.dumps(metadata)})


def write_modified_graph(path, **changes):
    model_file = read_model_file(VERSION_1_PATH)
    graphs = {"main": dataclasses.replace(model_file.graphs["main"], **changes)}
    path.write_bytes(serialize_model_file(dataclasses.replace(model_file, graphs=graphs)))


def write_flipped_bit(path):
    data = bytearray(VERSION_1_PATH.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    path.write_bytes(data)


def write_external_reference(path):
    import onnx

    proto = onnx.load_from_string(read_model_file(VERSION_1_PATH).graphs["main"].data)
    proto.graph.initializer[0].external_data.add(key="location", value="weights.bin")
    write_modified_graph(path, data=proto.SerializeToString())


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_model_of_each_format_version_reproduces_its_recorded_output(version):
    model_file = read_model_file(DATA_DIRECTORY / f"format-{version}.safetensors")
    example = model_file.provenance["example"]  # Computed by torch when the file was written.
    network = load_network(model_file, constants=build_upscaler_constants(2, "area"))
    residual = network.run(dem=np.array(example["dem"], np.float32))["residual"]
    assert abs(residual).max() > 0.01
    np.testing.assert_allclose(residual, example["residual"], atol=1e-4)


def test_serialization_and_pickling_preserve_every_field(tmp_path):
    original, path = read_model_file(VERSION_1_PATH), tmp_path / "copy.safetensors"
    path.write_bytes(serialize_model_file(pickle.loads(pickle.dumps(original))))
    copy = read_model_file(path)
    np.testing.assert_equal(vars(copy), vars(original))


@pytest.mark.parametrize(
    ("write_file", "expected"),
    [
        (lambda path: path.write_bytes(b""), "not a safetensors"),
        (lambda path: path.write_bytes(pickle.dumps({"weight": [1.0] * 99})), "not a safetensors"),
        (lambda path: path.write_bytes(VERSION_1_PATH.read_bytes()[:-100]), "truncated"),
        (lambda path: save_file({"weight": np.zeros(3)}, path), "not a finedem model"),
        (lambda path: save_file({"weight": np.zeros(3)}, path, {METADATA_KEY: "{"}), "corrupt"),
        (lambda path: save_file({"weight": np.zeros(3)}, path, {METADATA_KEY: "[]"}), "corrupt"),
        (lambda path: write_modified_metadata(path, format_version=FORMAT_VERSION + 1), "upgrade finedem"),
        (lambda path: write_modified_metadata(path, halo=None), "'halo' is missing"),
        (lambda path: write_modified_metadata(path, halo=10**9), "halo 1000000000"),
        (lambda path: write_modified_metadata(path, alignment=0), "alignment 0"),
        (lambda path: write_modified_metadata(path, source_types=["sonar"]), "source_types"),
        (lambda path: write_modified_graph(path, weight_names=("absent",)), "'absent' is missing"),
        (lambda path: write_modified_graph(path, data=b"not a graph"), "cannot run"),
        (write_flipped_bit, "checksum"),
        (write_external_reference, "external data file"),
    ],
)
def test_bad_model_file_gets_one_line(tmp_path, write_file, expected):
    write_file(path := tmp_path / "model.safetensors")
    dem_path = write_dem(tmp_path / "dem.tif", generate_terrain((16, 16)))
    result = run_cli("upscale", dem_path, tmp_path / "fine.tif", "--scale", 2, "--method", path)
    result.stderr = "".join(line for line in result.stderr.splitlines(True) if "source type" not in line.lower())
    assert_one_line_error(result, expected)
    assert not (tmp_path / "fine.tif").exists()


def test_missing_and_oversized_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputNotFoundError):
        read_model_file(tmp_path / "absent.safetensors")
    monkeypatch.setattr(model_file_module, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(InvalidInputError, match="at most 1,000"):
        read_model_file(VERSION_1_PATH)


def test_networks_are_cached_by_content_and_constants():
    first, second = read_model_file(VERSION_1_PATH), read_model_file(VERSION_1_PATH)
    area, point = build_upscaler_constants(2, "area"), build_upscaler_constants(2, "point")
    assert load_network(first, constants=area) is load_network(second, constants=area)
    assert load_network(first, constants=area) is not load_network(first, constants=point)
    doubled = dataclasses.replace(first, weights={name: 2 * array for name, array in first.weights.items()})
    assert load_network(first, constants=area) is not load_network(doubled, constants=area)
    with pytest.raises(FinedemError, match="no 'other' graph"):
        load_network(first, "other")


def test_shipped_models_are_small_and_hold_no_source_paths():
    paths = list(WEIGHTS_DIRECTORY.glob("*.safetensors"))
    assert 0 < sum(path.stat().st_size for path in paths) <= 25_000_000
    for path in paths:
        assert not any(b".py" in graph.data for graph in read_model_file(path).graphs.values()), path.name
