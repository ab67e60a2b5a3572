"""Moves tiles to a CUDA device and back, overlapping the transfers with other tiles' computation."""

import queue
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import torch

from finedem.core.errors import InvalidInputError
from finedem.models.devices import resolve_device

STREAM_COUNT = 3  # One tile uploads and one downloads while one computes. More would only take device memory.


def upload_array(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)


def download_tensor(tensor: torch.Tensor) -> np.ndarray:
    # Page-locked memory is several times faster to copy into, and torch reuses it once the array is freed.
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda).copy_(tensor).numpy()


@cache
def get_stream_pool(device: str) -> queue.SimpleQueue[torch.cuda.Stream]:
    pool: queue.SimpleQueue[torch.cuda.Stream] = queue.SimpleQueue()
    for _ in range(STREAM_COUNT):
        pool.put(torch.cuda.Stream(resolve_device(device)))
    return pool


def run_on_stream(
    function: Callable[..., Mapping[str, torch.Tensor]], arrays: Mapping[str, np.ndarray], device: str
) -> dict[str, np.ndarray]:
    """Call `function` with `arrays` as keyword tensors, on one of the device's streams."""
    pool = get_stream_pool(device)
    stream = pool.get()
    try:
        with torch.cuda.stream(stream), torch.inference_mode():
            outputs = function(**{name: upload_array(array, stream.device) for name, array in arrays.items()})
            return {name: download_tensor(output) for name, output in outputs.items()}
    except torch.OutOfMemoryError as error:
        raise InvalidInputError(f"device {device} is out of memory: pass --tile-size 1024") from error
    finally:
        pool.put(stream)
