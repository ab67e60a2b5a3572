"""Selection and description of the torch device."""

import platform

import torch

from finedem.core.errors import InvalidInputError


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the CPU or an available CUDA device. On CUDA, disable TF32: elevation differences need all 24 bits."""
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InvalidInputError(f"device must be cpu, cuda or cuda:INDEX, not {name!r}")
    if device.type == "cuda":
        if (device.index or 0) >= (device_count := torch.cuda.device_count()):
            raise InvalidInputError(f"device {name} is not available: torch finds {device_count} CUDA devices")
        torch.backends.cudnn.allow_tf32 = False
    return device


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
