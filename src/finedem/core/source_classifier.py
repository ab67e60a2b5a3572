"""A small network that estimates the source type from elevations, whatever their unit, offset and tilt.

It embeds 7×7 patches one at a time, pools the embeddings of each window, and scores the pooled embedding.
"""

import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from finedem.core.quantization import compute_rounding_error

PARAMETERS_PATH = Path(__file__).with_name("source_classifier.safetensors")
PATCH_SIZE = 7
PATCH_BUDGET = 12_288  # For all windows together; it bounds the run time.
MIN_PATCH_COUNT = 32  # Per window.
FULL_EVIDENCE_PATCH_COUNT = 1500  # In a window of 64×64 cells, about as many patches as add information.
MAX_EVIDENCE_GAIN = 2.0  # Windows share their terrain's style, so their errors are correlated.


@cache
def load_parameters() -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file

    return {name: array.astype(np.float32) for name, array in load_file(PARAMETERS_PATH).items()}


def remove_planes(patches: np.ndarray) -> np.ndarray:
    """Subtract the least-squares plane from each of the flattened `patches`."""
    ramps = np.indices((PATCH_SIZE, PATCH_SIZE), np.float32).reshape(2, -1) - PATCH_SIZE // 2
    ramps /= np.linalg.norm(ramps[0])
    centered = (patches - patches[..., PATCH_SIZE**2 // 2, None]).astype(np.float32, copy=False)
    centered -= centered.mean(-1, keepdims=True)
    return centered - centered @ ramps.T @ ramps


def compute_logits(patches: Any, quantum: Any, parameters: Mapping[str, Any], xp: ModuleType = np) -> Any:
    """Map `patches` (..., count, 49) without planes, and `quantum` (..., 1, 1), to a logit per source type.

    `xp` is numpy, or torch in training. No patch may be zero.
    """

    def apply_layer(name: str, inputs: Any) -> Any:
        return inputs @ parameters[f"{name}.weight"] + parameters[f"{name}.bias"]

    def rectify(inputs: Any) -> Any:
        return np.maximum(inputs, 0, out=inputs) if xp is np else xp.relu_(inputs)

    whitened = patches @ parameters["whitening"]
    amplitude = (whitened * whitened).mean(axis=-1, keepdims=True) ** 0.5
    contrast = xp.log(amplitude) - xp.log(amplitude).mean(axis=-2, keepdims=True)
    inputs = xp.concatenate([whitened / amplitude, xp.tanh(contrast / 2), 4 * quantum / (quantum + amplitude)], axis=-1)
    embedding = rectify(apply_layer("embedding", rectify(apply_layer("stem", inputs))))
    attention = xp.exp(3 * xp.tanh(apply_layer("attention", embedding)))
    pooled = (attention / attention.sum(axis=-2, keepdims=True)).mT @ embedding
    pooled = pooled.reshape(*pooled.shape[:-2], -1)
    return apply_layer("output", rectify(apply_layer("hidden", pooled)))


def estimate_log_likelihoods(samples: np.ndarray, quantum: float | None) -> np.ndarray | None:
    """Return a log-likelihood per source type for `samples` (count, height, width), or None if they show no terrain."""
    if len(samples) == 0 or min(samples.shape[1:]) < PATCH_SIZE:
        return None
    rounding_error, logits, weights = compute_rounding_error(samples), [], []
    for view in sliding_window_view(samples, (PATCH_SIZE, PATCH_SIZE), (1, 2)):
        position_count = math.prod(view.shape[:2])
        indices = np.linspace(0, position_count - 1, min(position_count, PATCH_BUDGET // len(samples)), dtype=np.intp)
        patches = remove_planes(view[np.divmod(indices, view.shape[1])].reshape(len(indices), -1))
        patches = patches[abs(patches).max(1) > 2 * rounding_error]  # False for water, planes and voids.
        if len(patches) >= MIN_PATCH_COUNT:
            logits.append(compute_logits(patches, np.float32(quantum or 0), load_parameters()))
            weights.append(position_count * len(patches) / len(indices))
    if not logits:
        return None
    return np.average(logits, 0, weights) * min(math.sqrt(sum(weights) / FULL_EVIDENCE_PATCH_COUNT), MAX_EVIDENCE_GAIN)
