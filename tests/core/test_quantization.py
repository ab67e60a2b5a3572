import numpy as np
import pytest
from scipy import ndimage

from finedem.core.quantization import detect_quantum
from tests.support import generate_terrain, read_sample_dem


@pytest.mark.parametrize("seed", range(40))
def test_quantum_follows_any_unit_and_offset(seed):
    generator = np.random.default_rng(seed)
    step, gain, offset = generator.choice([0.1, 0.5, 1, 5]), generator.uniform(0.3, 4), generator.uniform(-3e3, 3e3)
    quantized = np.rint(generate_terrain(seed=seed, relief=generator.uniform(30, 600)).astype(float) / step) * step
    samples = (quantized * gain + offset).astype(np.float32)[None]
    assert detect_quantum(samples) == pytest.approx(step * gain, rel=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("relief", [0.05, 5, 500])
def test_floating_point_terrain_has_no_quantum(dtype, relief):
    assert detect_quantum(generate_terrain(relief=relief).astype(dtype)[None]) is None


def test_quantum_survives_voids_and_filled_cells():
    dem = read_sample_dem()[:128, :128]
    dem[:40, :40] = ndimage.gaussian_filter(dem, 2)[:40, :40]
    dem[100:, 100:] = np.nan
    assert detect_quantum(dem[None]) == pytest.approx(1, rel=1e-4)


def test_cliff_height_is_not_a_quantum():
    assert detect_quantum(np.tile(np.repeat([0.0, 100.0], 16), (1, 32, 1))) is None


@pytest.mark.parametrize("step", [1, 1 / 0.3048])
def test_gentle_integer_ramp_has_a_quantum(step):
    assert detect_quantum(np.tile(np.repeat([7.0, 8.0, 9.0], 10) * step, (1, 30, 1))) == pytest.approx(step)
