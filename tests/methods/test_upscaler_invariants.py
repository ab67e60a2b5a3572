"""The guarantees of the learned upscalers."""

import numpy as np
import pytest
from scipy import ndimage

from finedem import upscale_dem
from finedem.core.source_types import SOURCE_TYPES
from tests.support import generate_terrain, read_sample_dem

METHODS = ("fast", "balanced", "best", "realistic")
each_method = pytest.mark.parametrize("method", METHODS)


def evaluate_plane(shape, scale=1):
    rows, columns = (np.indices(np.multiply(shape, scale)) + 0.5) / scale
    return 2500 + 11.3 * rows - 7.9 * columns


def expand_mask(mask, scale):
    return mask.repeat(scale, 0).repeat(scale, 1)


def average_cells(fine, scale):
    return fine.astype(np.float64).reshape(len(fine) // scale, scale, -1, scale).mean((1, 3))


def create_coast(is_quantized):
    """Return a lake at 372 m, with a 5-cell-wide channel, under cliffs."""
    terrain = generate_terrain((60, 60), seed=3)
    rows, columns = np.indices(terrain.shape)
    water_mask = (np.hypot(rows - 30, columns - 20) < 15) | ((rows >= 28) & (rows < 33) & (columns > 20))
    dem = np.where(water_mask, np.float32(372 if is_quantized else 372.13), terrain)
    return dem.round() if is_quantized else dem, water_mask


@each_method
@pytest.mark.parametrize(
    ("scale", "source_type"), [*zip((2, 3, 5, 4, 3, 8, 30), SOURCE_TYPES, strict=True), (7, "area"), (9, "point")]
)
def test_plane_is_reproduced_to_the_edges(method, scale, source_type):
    fine = upscale_dem(evaluate_plane((21, 30)), scale, method, source_type)
    np.testing.assert_allclose(fine, evaluate_plane((21, 30), scale), rtol=0, atol=0.005)


@pytest.mark.parametrize("scale", [3, 8])
@pytest.mark.parametrize("seed", range(3))
def test_plane_is_reproduced_beside_voids(scale, seed):
    generator = np.random.default_rng(seed)
    void_mask = ndimage.binary_dilation(generator.random((40, 40)) < 0.02) | (generator.random((40, 40)) < 0.02)
    fine = upscale_dem(np.where(void_mask, np.nan, evaluate_plane((40, 40))), scale, source_type="generic")
    expected = np.where(expand_mask(void_mask, scale), np.nan, evaluate_plane((40, 40), scale))
    np.testing.assert_allclose(fine, expected, rtol=0, atol=0.005)


@each_method
@pytest.mark.parametrize("source_type", ["generic", "area", "srtm1"])
def test_feet_with_an_offset_give_the_same_terrain(method, source_type):
    dem = read_sample_dem()[:60, :70].astype(np.float64)
    dem[20:30, 20:30] = 500
    in_feet = upscale_dem(dem / 0.3048 + 1234.5, 3, method, source_type)
    np.testing.assert_allclose((in_feet - 1234.5) * 0.3048, upscale_dem(dem, 3, method, source_type), rtol=0, atol=0.01)


@each_method
@pytest.mark.parametrize(("scale", "source_type"), [(3, "srtm1"), (7, "area")])
def test_tile_size_and_thread_count_do_not_matter(method, scale, source_type):
    dem = create_coast(is_quantized=True)[0]
    dem[5:9, 30:50] = dem[40:, 45] = np.nan
    whole = upscale_dem(dem, scale, method, source_type, threads=1)
    tiled = upscale_dem(dem, scale, method, source_type, threads=3, tile_size=23 * scale + 1)
    np.testing.assert_allclose(tiled, whole, rtol=0, atol=0.002)


@each_method
@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize(("scale", "source_type"), [(3, "srtm1"), (4, "area"), (9, "point")])
def test_water_stays_flat_up_to_a_cliff(method, is_quantized, scale, source_type):
    dem, water_mask = create_coast(is_quantized)
    fine = upscale_dem(dem, scale, method, source_type, tile_size=100 * scale // 3)
    assert np.unique(fine[expand_mask(water_mask, scale)]).tolist() == [dem[30, 20]]


def test_water_mask_replaces_detection():
    dem, water_mask = generate_terrain((30, 30)), np.zeros((30, 30), bool)
    water_mask[:, 14:16] = True
    dem[water_mask] = 990
    fine_mask = expand_mask(water_mask, 3)
    assert np.ptp(upscale_dem(dem, 3)[fine_mask]) > 1
    assert np.ptp(upscale_dem(dem, 3, water_mask=water_mask)[fine_mask]) == 0


@each_method
@pytest.mark.parametrize("scale", [2, 3, 6, 11])
def test_area_keeps_cell_means_and_voids(method, scale):
    dem = create_coast(is_quantized=False)[0]
    dem[10:14, 40:50] = dem[50, 3] = np.nan
    fine = upscale_dem(dem, scale, method, "area")
    np.testing.assert_array_equal(np.isnan(fine), expand_mask(np.isnan(dem), scale))
    np.testing.assert_allclose(average_cells(fine, scale), dem, rtol=0, atol=0.001)


@each_method
@pytest.mark.parametrize("scale", [3, 5, 9])
def test_point_keeps_samples_at_odd_scales(method, scale):
    dem = generate_terrain((30, 31))
    dem[10:14, 20:24] = np.nan
    np.testing.assert_array_equal(
        upscale_dem(dem, scale, method, "point")[scale // 2 :: scale, scale // 2 :: scale], dem
    )


def test_masked_values_do_not_leak():
    dem, void_mask = generate_terrain((30, 30)), np.random.default_rng(0).random((30, 30)) < 0.1
    fine = upscale_dem(np.ma.masked_array(np.where(void_mask, -32768, dem), void_mask), 3)
    np.testing.assert_array_equal(fine.mask, expand_mask(void_mask, 3))
    np.testing.assert_array_equal(fine.filled(np.nan), upscale_dem(np.where(void_mask, np.nan, dem), 3))
    assert abs(fine - upscale_dem(dem, 3)).max() < abs(np.diff(dem)).max()


@each_method
@pytest.mark.parametrize("source_type", ["generic", "area", "point", "srtm3"])
@pytest.mark.parametrize(
    "building", [np.s_[10:16, 9:17], np.s_[12:14, 12:15], np.s_[:1, 8:20], np.s_[22:, 23:], np.s_[:, 1:]]
)
def test_step_overshoots_no_more_than_cubic(method, source_type, building):
    dem = np.full((24, 24), 100, np.float32)
    dem[building] = 130

    def measure_overshoot(fine):
        return max(fine.max() - 130, 100 - fine.min(), 0)

    for scale in (3, 8):
        overshoot = measure_overshoot(upscale_dem(dem, scale, method, source_type))
        assert overshoot <= measure_overshoot(upscale_dem(dem, scale, "cubic")) + 1e-4


def measure_border_curvature(fine, scale):
    """Return the mean absolute curvature beside coarse cell borders, over that inside cells, on the worse axis."""
    ratios = []
    for oriented in (fine, fine.T):
        curvature = abs(np.diff(oriented.astype(np.float64), 2, 0)).mean(1)
        is_border = np.isin(np.arange(1, len(oriented) - 1) % scale, (0, scale - 1))
        ratios.append(curvature[is_border].mean() / curvature[~is_border].mean())
    return max(ratios)


@each_method
@pytest.mark.parametrize("source_type", ["generic", "area", "point", "srtm1", "srtm3"])
def test_coarse_grid_does_not_show(method, source_type):
    dem = read_sample_dem()[100:140, 100:140]
    for scale in (3, 4, 5, 6, 9, 16, 30):
        assert measure_border_curvature(upscale_dem(dem, scale, method, source_type), scale) <= 1.3, scale


def test_integer_ramp_yields_smooth_output():
    dem = (np.arange(60) / 3).round().astype(np.int16)[None].repeat(30, 0)
    profile, cubic_profile = (upscale_dem(dem, 4, method, cell_size=30)[60, 40:-40] for method in ("balanced", "cubic"))
    ramp = ((np.arange(40, 200) + 0.5) / 4 - 0.5) / 3
    assert 0 < np.diff(profile).min() <= np.diff(profile).max() < np.diff(cubic_profile).max()
    assert (profile - ramp).std() < 0.6 * (cubic_profile - ramp).std()


def test_ensemble_is_equivariant_to_rotation():
    dem = generate_terrain((32, 40))
    fine, rotated = (upscale_dem(x, 3, "balanced", "generic", ensemble=True) for x in (dem, np.rot90(dem)))
    np.testing.assert_allclose(rotated, np.rot90(fine), rtol=0, atol=0.002)
    assert abs(fine - upscale_dem(dem, 3, "balanced", "generic")).max() > 0.002


def test_realistic_is_seeded():
    dem = read_sample_dem()[:40, :40]
    first, repeated, other = (upscale_dem(dem, 3, "realistic", "area", seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert (first - other).std() > 0.05


@pytest.mark.parametrize("method", ["fast", "balanced", "best"])
def test_error_is_below_cubics_on_a_real_dem(method):
    reference = read_sample_dem()[:240, :240]
    coarse = average_cells(reference, 3)
    error, cubic_error = ((upscale_dem(coarse, 3, name) - reference)[6:-6, 6:-6].std() for name in (method, "cubic"))
    assert error < 0.85 * cubic_error


@pytest.mark.parametrize("scale", [3, 8])
def test_sigma_scales_with_the_unit_and_ignores_tiles(scale):
    dem = generate_terrain((40, 40))
    dem[10:13, 10:20] = np.nan
    fine, sigma = upscale_dem(dem, scale, source_type="area", uncertainty=True)
    doubled_sigma = upscale_dem(2 * dem, scale, source_type="area", uncertainty=True, tile_size=17 * scale)[1]
    np.testing.assert_allclose(fine, upscale_dem(dem, scale, source_type="area"), rtol=0, atol=0.002)
    np.testing.assert_array_equal(np.isnan(sigma), np.isnan(fine))
    np.testing.assert_allclose(doubled_sigma, 2 * sigma, rtol=0, atol=0.004)
    assert np.nanmin(sigma) > 0


@pytest.mark.parametrize(("scale", "source_type"), [(3, "srtm3"), (5, "point")])
def test_tiles_agree_in_high_mountains(scale, source_type):
    dem = generate_terrain((90, 90), relief=6000) + np.float32(4000)
    tiled = upscale_dem(dem, scale, "fast", source_type, tile_size=21 * scale)
    np.testing.assert_allclose(tiled, upscale_dem(dem, scale, "fast", source_type), rtol=0, atol=0.0005)


def test_planetary_radii_are_as_precise_as_float32_allows():
    dem, radius = generate_terrain((30, 30)).astype(np.float64), 3_396_000
    fine = upscale_dem(dem + radius, 3, source_type="area").astype(np.float64) - radius
    np.testing.assert_allclose(fine, upscale_dem(dem, 3, source_type="area"), rtol=0, atol=0.13)


def test_coarse_grid_does_not_show_on_a_denoised_plain():
    noise = np.random.default_rng(0).normal(0, 0.7, (40, 40))
    dem = (generate_terrain((40, 40), relief=6) + noise).round()
    for scale in (3, 4, 5, 8):
        assert measure_border_curvature(upscale_dem(dem, scale, "fast", "srtm1"), scale) <= 1.3, scale
