"""Atomic output: files are written in a locked staging directory beside the output, and renamed into place."""

import errno
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from finedem.core.errors import FinedemError, InvalidInputError, OutputExistsError, OutputWriteError
from finedem.io.related_files import InputFiles

type PathLike = str | os.PathLike[str]

STAGING_SUFFIX = ".finedem-tmp"
LOCK_NAME = "lock"
# GDAL appends these to a raster's name. After an overwrite they would describe, or mask, the earlier raster.
APPENDED_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".msk.aux.xml", ".aux", ".vat.dbf")
WRITE_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
SPACE_REMEDY = "the disk is full, or a quota or file size limit is reached; make room, or write elsewhere"


def check_output(path: PathLike, *, overwrite: bool, input_paths: Iterable[PathLike] = ()) -> None:
    """Raise unless a file may be written at `path`. Call it before the work, so that a refusal is quick."""
    name = os.fspath(path)
    if name == "-" or "://" in name or name.startswith("/vsi"):
        raise InvalidInputError(f"the output must be a local file, not {name}")
    with translate_os_errors(path):
        target = Path(path).resolve()
        if target.is_dir() or name.endswith(("/", os.sep)):
            raise InvalidInputError(f"the output {name!r} is a directory: name a file")
        if not target.parent.is_dir():
            raise OutputWriteError(f"cannot write {name}: the directory {Path(path).parent} does not exist")
        if not os.access(target.parent, os.W_OK | os.X_OK):
            raise OutputWriteError(f"cannot write {name}: no write permission for the directory {target.parent}")
        try:
            Path(path).stat()
        except FileNotFoundError:
            return
        if not target.is_file():
            raise InvalidInputError(f"the output {name} is not a regular file")
        if InputFiles(input_paths).includes_file(target):
            raise InvalidInputError(f"the output {name} is also an input: choose another output path")
        if not overwrite:
            raise OutputExistsError(f"{name} exists: pass --overwrite to replace it")
        if not os.access(target, os.W_OK):
            raise OutputWriteError(f"cannot write {name}: the file is read-only")


@contextmanager
def write_atomically(path: PathLike, *, overwrite: bool, input_paths: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`. On success, it and every file beside it replace the output."""
    input_paths = InputFiles(input_paths)
    check_output(path, overwrite=overwrite, input_paths=input_paths)
    target = Path(path).resolve()
    with lock_staging_directory(target) as directory:
        check_output(path, overwrite=overwrite, input_paths=input_paths)  # Another job may just have finished.
        try:
            yield directory / target.name
        except OSError as error:
            if isinstance(error, FinedemError) or error.errno not in WRITE_ERROR_NUMBERS:
                raise
            raise OutputWriteError(f"cannot write {path} ({error.strerror}): {SPACE_REMEDY}") from error
        with translate_os_errors(path):
            publish_files(directory, target, overwrite, input_paths)
            if Path(path).is_symlink():  # GDAL looks for sidecars beside the link.
                remove_files((Path(f"{path}{suffix}") for suffix in APPENDED_SIDECAR_SUFFIXES), input_paths)


@contextmanager
def translate_os_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except FinedemError:
        raise
    except OSError as error:
        raise OutputWriteError(f"cannot write {path}: {error.strerror or error}") from error


def get_staging_directory(target: Path) -> Path:
    checksum = zlib.crc32(os.fsencode(target.name))  # The whole name could exceed the file system's limit.
    return target.with_name(f".{target.name[:40]}.{checksum:08x}{STAGING_SUFFIX}")


@contextmanager
def lock_staging_directory(target: Path) -> Iterator[Path]:
    """Yield an empty directory. The lock ends with the process, so the next run removes what a killed one left."""
    staging_directory = get_staging_directory(target)
    lock_path, descriptor = staging_directory / LOCK_NAME, None
    try:
        with translate_os_errors(target):
            descriptor = acquire_lock(lock_path, target)
            remove_subdirectories(staging_directory)
            directory = Path(tempfile.mkdtemp(dir=staging_directory))  # A killed run's child may still use its own.
        yield directory
    finally:
        if descriptor is not None:
            remove_subdirectories(staging_directory)
            if sys.platform == "win32":  # Windows cannot delete an open file.
                os.close(descriptor)
            with suppress(OSError):
                lock_path.unlink()
            if sys.platform != "win32":
                os.close(descriptor)
        with suppress(OSError):  # It is not empty if another job has it.
            staging_directory.rmdir()


def remove_subdirectories(directory: Path) -> None:
    for path in directory.glob("*/"):
        shutil.rmtree(path, ignore_errors=True)


def acquire_lock(lock_path: Path, target: Path) -> int:
    while True:
        lock_path.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # The previous holder removed the directory meanwhile.
            descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o666)
            is_locked = try_lock(descriptor)
            if is_locked and lock_path.exists() and os.path.samestat(os.fstat(descriptor), lock_path.stat()):
                return descriptor
            os.close(descriptor)
            if not is_locked:
                raise OutputWriteError(f"another job is writing {target}: wait for it, or choose another output path")


def try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Any other error means a file system without locks, as on some clusters.
        return not isinstance(error, BlockingIOError | PermissionError)
    return True


def check_sidecars(directory: Path, target: Path, overwrite: bool, input_paths: Iterable[PathLike]) -> list[Path]:
    """Return the files of `directory` that must go beside `target`, and raise if one of them may not."""
    sidecar_paths = []
    for path in directory.iterdir():
        destination = target.with_name(path.name)
        is_own = path.name.removeprefix(target.name) in APPENDED_SIDECAR_SUFFIXES
        is_shared = path.suffix == ".prj" and destination.is_file()  # dem.asc and dem.bil both use dem.prj.
        if destination == target or (is_shared and path.read_bytes().split() == destination.read_bytes().split()):
            continue
        check_output(destination, overwrite=overwrite or is_own, input_paths=input_paths)
        sidecar_paths.append(path)
    return sidecar_paths


def publish_files(directory: Path, target: Path, overwrite: bool, input_paths: InputFiles) -> None:
    """Move the files of `directory` beside `target`. The main file moves last, so it appears complete."""
    main_path = directory / target.name
    check_output(target, overwrite=overwrite, input_paths=input_paths)
    sidecar_paths = check_sidecars(directory, target, overwrite, input_paths)
    if target.exists():
        with suppress(OSError):  # Some network file systems have no modes.
            shutil.copymode(target, main_path)
    remove_files((target.with_name(target.name + suffix) for suffix in APPENDED_SIDECAR_SUFFIXES), input_paths)
    for path in (*sidecar_paths, main_path):
        path.replace(target.with_name(path.name))


def remove_files(paths: Iterable[Path], input_paths: Iterable[PathLike]) -> None:
    for path in paths:
        if path.is_file() and not InputFiles(input_paths).includes_file(path):
            path.unlink()
