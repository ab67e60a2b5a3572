"""Seeded property tests that hold every method to the invariants that it declares."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finedem import upscale_dem
from finedem.methods.base import Invariant
from finedem.methods.registry import METHOD_MODULES, load_method
from tests.support import generate_terrain

quick = settings(max_examples=5)
each_method = pytest.mark.parametrize("name", METHOD_MODULES)
shapes = st.tuples(st.integers(1, 40), st.integers(1, 40))
seeds = st.integers(0, 1000)


def upscale_with(name, dem, scale, **keywords):
    method = load_method(name)
    if "steps" in method.parameter_names:  # A method that trains at run time has its properties after any step count.
        keywords["method_options"] = {"steps": 2}
    scale = scale if method.scales is None else method.scales[0]
    return upscale_dem(dem, scale, name, (*method.source_types, "auto")[0], **keywords), scale


def require_invariant(name, invariant):
    if invariant not in load_method(name).invariants:
        pytest.skip(f"{name} does not declare {invariant}")


def generate_dem(shape, seed):
    dem, generator = generate_terrain(shape, seed), np.random.default_rng(seed)
    row, column = generator.integers(shape)
    dem[generator.random(shape) < 0.02] = dem[row : row + 6, column : column + 9] = np.nan
    dem[0, 0] = 1000
    return dem


@each_method
@quick
@given(shape=shapes, seed=seeds, scale=st.integers(2, 7))
def test_voids_are_preserved_and_do_not_leak(name, shape, seed, scale):
    dem = generate_dem(shape, seed)
    fine, scale = upscale_with(name, dem, scale)
    assert fine.dtype == np.float32
    void_mask = np.isnan(dem).repeat(scale, 0).repeat(scale, 1)
    if name == "lanczos":  # GDAL also leaves a cell void if too little of the kernel is valid.
        void_mask |= np.isnan(fine)
    np.testing.assert_array_equal(~np.isfinite(fine), void_mask)
    valid = fine[~void_mask]
    relief = np.nanmax(dem) - np.nanmin(dem) + 0.01
    assert ((np.nanmin(dem) - relief <= valid) & (valid <= np.nanmax(dem) + relief)).all()


@each_method
@quick
@given(shape=shapes, seed=seeds, scale=st.integers(2, 7), tile_size=st.integers(40, 90))
def test_tiling(name, shape, seed, scale, tile_size):
    require_invariant(name, Invariant.TILING)
    dem = generate_dem(shape, seed)
    tiled = upscale_with(name, dem, scale, tile_size=tile_size, threads=2)[0]
    np.testing.assert_allclose(tiled, upscale_with(name, dem, scale, threads=1)[0], rtol=0, atol=0.002)


@each_method
@quick
@given(shape=shapes, seed=seeds, factor=st.sampled_from([1 / 0.3048, 100, 1]), offset=st.integers(-3000, 3000))
def test_units(name, shape, seed, factor, offset):
    require_invariant(name, Invariant.UNITS)
    dem = generate_dem(shape, seed).astype(np.float64)
    converted = (upscale_with(name, dem * factor + offset, 3)[0] - offset) / factor
    np.testing.assert_allclose(converted, upscale_with(name, dem, 3)[0], rtol=0, atol=0.01)


@each_method
@quick
@given(
    shape=st.tuples(st.integers(2, 30), st.integers(2, 30)),
    gradient=st.tuples(st.floats(-30, 30), st.floats(-30, 30)),
    scale=st.integers(2, 7),
)
def test_plane(name, shape, gradient, scale):
    require_invariant(name, Invariant.PLANE)
    fine, scale = upscale_with(name, 500 + np.tensordot(gradient, np.indices(shape) + 0.5, 1), scale)
    expected = 500 + np.tensordot(gradient, np.indices(fine.shape) + 0.5, 1) / scale
    np.testing.assert_allclose(fine, expected, rtol=0, atol=0.005)
