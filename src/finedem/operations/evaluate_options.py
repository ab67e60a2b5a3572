"""The options of `evaluate`, and which of them each task accepts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from finedem.core.errors import InvalidInputError
from finedem.core.limits import check_scale
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.evaluation.downsampling import check_downsampling
from finedem.evaluation.protocols import PROTOCOLS
from finedem.tiling import resolve_thread_count

DEFAULT_SCALE = 3
TASK_OPTION_NAMES = {
    "upscale": (
        "scale",
        "downsampling",
        "source_type",
        "protocol",
        "coregister",
        "preserve_drainage",
        "method_options",
    ),
    "fill": ("void_size",),
    "grid": ("point_density",),
}


@dataclass(frozen=True)
class EvaluateOptions:
    """Each field means what its `finedem evaluate` flag means."""

    task: str = "upscale"
    methods: Sequence[str | os.PathLike[str]] = ()
    scale: int | None = None
    downsampling: str | None = None
    source_type: str = "auto"
    protocol: str | None = None
    coregister: bool = False
    preserve_drainage: bool = False
    method_options: Mapping[str, object] = field(default_factory=dict)
    void_size: int | None = None
    point_density: float | None = None
    hydrology: bool = False
    window_count: int | None = None
    all_windows: bool = False
    seed: int = 0
    threads: int | None = None
    progress: ProgressCallback = field(default=ignore_progress, repr=False)

    @property
    def thread_count(self) -> int:
        return resolve_thread_count(self.threads)

    def check_combination(self, has_coarse: bool) -> None:
        if self.task not in TASK_OPTION_NAMES:
            raise InvalidInputError(f"unknown task {self.task!r}: use one of {', '.join(TASK_OPTION_NAMES)}")
        defaults = EvaluateOptions()
        for task, names in TASK_OPTION_NAMES.items():
            for name in names:
                if task != self.task and getattr(self, name) != getattr(defaults, name):
                    flag = name.replace("_", "-").removesuffix("s")
                    raise InvalidInputError(f"--{flag} applies only to --task {task}")
        if self.scale is not None:
            check_scale(self.scale)
        if self.downsampling is not None:
            check_downsampling(self.downsampling)
        if self.protocol is not None:
            self.check_protocol(self.protocol)
        if has_coarse and (self.task != "upscale" or self.protocol or self.downsampling):
            raise InvalidInputError("--coarse scores a real pair: remove --task, --protocol and --downsampling")
        if self.coregister and not has_coarse:
            raise InvalidInputError("--coregister applies only with --coarse")
        if self.window_count is not None and (self.window_count < 1 or self.all_windows):
            raise InvalidInputError(
                f"give --windows of at least 1, or --all-windows, not --windows {self.window_count}"
            )
        if self.seed < 0:
            raise InvalidInputError(f"seed must be at least 0, not {self.seed}")

    def check_protocol(self, name: str) -> None:
        if name not in PROTOCOLS:
            raise InvalidInputError(f"unknown protocol {name!r}: use {' or '.join(PROTOCOLS)}")
        protocol = PROTOCOLS[name]
        if self.scale not in (None, protocol.scale) or self.downsampling not in (None, protocol.downsampling):
            raise InvalidInputError(
                f"--protocol {name} sets --scale {protocol.scale} and --downsampling {protocol.downsampling}: omit both"
            )
