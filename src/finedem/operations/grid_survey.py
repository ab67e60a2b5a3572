"""Turns point sources into the points to grid: selects classes, drops nodata, and settles the CRS."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from finedem.core.errors import InvalidInputError
from finedem.core.grid import parse_crs
from finedem.core.grid_mapping import create_transformer
from finedem.core.point_source import PointChunk, PointSource
from finedem.core.point_stream import PointStream
from finedem.core.progress import ProgressCallback, ignore_progress
from finedem.core.sentinels import MAX_STORED_MAGNITUDE, MIN_TERRAIN_TOLERANCE, SENTINEL_VALUES
from finedem.operations.target_grid import normalize_crs

GROUND_CLASS = 2
NOISE_CLASSES = (7, 18)
MAX_COORDINATE = 1e12

type Classes = str | int | Sequence[int] | None


@dataclass
class Survey:
    stream: PointStream
    crs: str | None
    unit: str | None
    notices: list[str]


def parse_classes(classes: Classes) -> list[int] | None:
    """Return the class codes, or None for `all`."""
    if classes == "all":
        return None
    entries = classes.split(",") if isinstance(classes, str) else np.ravel(classes).tolist()  # type: ignore[arg-type]
    if not entries or not all(str(entry).strip().isdecimal() and int(entry) < 256 for entry in entries):
        raise InvalidInputError(f"--classes must be all, or codes from 0 to 255 as in 2,9, not {classes!r}")
    return [int(entry) for entry in entries]


def is_geographic(crs: str | None) -> bool:
    return crs is not None and parse_crs(crs).is_geographic


def get_full_turn(crs: str) -> float:
    return round(math.tau / parse_crs(crs).axis_info[0].unit_conversion_factor, 6)


def resolve_crs(sources: Sequence[PointSource], crs: object, notices: list[str]) -> str | None:
    first = sources[0]
    for source in sources[1:]:
        if crs is None and ((source.crs is None) != (first.crs is None) or create_transformer(first.crs, source.crs)):
            raise InvalidInputError(
                f"{first.name} and {source.name} differ in CRS: grid them separately, or pass --crs if they share one"
            )
    wkt = first.crs if crs is None else normalize_crs(crs)
    if wkt and parse_crs(wkt).is_geocentric:
        raise InvalidInputError(f"{parse_crs(wkt).name} is geocentric, so z is no elevation: project the points first")
    if source := next((source for source in sources if source.is_longitude_latitude), None):  # type: ignore[assignment]
        if wkt is None:
            notices.append("longitudes and latitudes are taken as WGS 84; pass --crs for another datum")
            return normalize_crs("EPSG:4326")
        if not is_geographic(wkt):
            raise InvalidInputError(
                f"{source.name} holds longitudes and latitudes, and --crs, the points' own CRS, is not geographic: "
                "pass it as --dst-crs to project them"
            )
    return wkt


def resolve_unit(sources: Sequence[PointSource]) -> str | None:
    names = {source.unit: source.name for source in sources if source.unit}
    if len(names) > 1:
        listing = "; ".join(f"{unit} in {name}" for unit, name in names.items())
        raise InvalidInputError(f"the elevation units differ ({listing}): grid the files separately")
    return next(iter(names), None)


def read_stream(
    sources: Sequence[PointSource],
    select_classes: Callable[[np.ndarray], np.ndarray] | None,
    src_nodata: float | None,
    progress: ProgressCallback,
) -> tuple[PointStream, int]:
    """Return the selected points, and how many more lack a coordinate or an elevation."""
    missing_counts: list[int] = []

    def read_chunks() -> Iterator[PointChunk]:
        missing_counts.clear()
        for index, source in enumerate(sources):
            for chunk in source.read_chunks():
                progress("Reading points", index, len(sources))
                if select_classes and chunk.classes is not None:
                    chunk = chunk.select(select_classes(chunk.classes))
                is_valid = (abs(chunk.x) < MAX_COORDINATE) & (abs(chunk.y) < MAX_COORDINATE)
                is_valid &= (abs(chunk.z) <= MAX_STORED_MAGNITUDE) & (chunk.z != src_nodata)
                missing_counts.append(len(is_valid) - int(np.count_nonzero(is_valid)))
                yield chunk.select(is_valid)

    return PointStream(read_chunks), sum(missing_counts)


def select_points(
    sources: Sequence[PointSource],
    classes: Classes,
    src_nodata: float | None,
    notices: list[str],
    progress: ProgressCallback,
) -> PointStream:
    codes = [GROUND_CLASS] if classes is None else parse_classes(classes)
    if classes is not None and codes and (source := next((item for item in sources if not item.has_classes), None)):
        raise InvalidInputError(f"--classes needs a classification, and {source.name} has none")
    select_codes = (lambda array: np.isin(array, codes)) if codes else None
    stream, missing_count = read_stream(sources, select_codes, src_nodata, progress)
    if classes is None and any(source.has_classes for source in sources):
        if stream.count:
            notices.append("only ground points (class 2) are used; pass --classes for others")
        else:
            notices.append("no point is classified as ground, so all but noise are used, trees and buildings included")
            stream, missing_count = read_stream(
                sources, lambda array: ~np.isin(array, NOISE_CLASSES), src_nodata, progress
            )
    if missing_count:
        notices.append(f"skipped {missing_count:,} points without a coordinate or an elevation")
    if stream.count < 3:
        selection = f" of class {','.join(map(str, codes))}" if classes is not None and codes else ""
        subject = sources[0].name if len(sources) == 1 else "the input"
        raise InvalidInputError(f"too few points: {subject} has {stream.count}{selection}, and a surface needs 3")
    return stream


def drop_sentinels(stream: PointStream, notices: list[str]) -> PointStream:
    """Drop conventional nodata values that lie far outside the range of the other elevations."""
    extremes = [value for value in (stream.minimum[2], stream.maximum[2]) if value in SENTINEL_VALUES]
    if not extremes:
        return stream
    others = stream.transform(lambda chunk: chunk.select(~np.isin(chunk.z, SENTINEL_VALUES)))
    lowest, highest = others.minimum[2] - MIN_TERRAIN_TOLERANCE, others.maximum[2] + MIN_TERRAIN_TOLERANCE
    values = [value for value in SENTINEL_VALUES if not lowest <= value <= highest]
    found = [f"{value:.10g}" for value in extremes if value in values]
    if others.count < 3 or not found:
        return stream
    result = stream.transform(lambda chunk: chunk.select(~np.isin(chunk.z, values)))
    notices.append(
        f"skipped {stream.count - result.count:,} points with the nodata value {' or '.join(found)}; "
        "pass --src-nodata nan to keep them"
    )
    return result


def check_angles(stream: PointStream, crs: str) -> None:
    (left, bottom, right, top), full_turn = stream.bounds, get_full_turn(crs)
    if max(-bottom, top) > full_turn / 4 or max(-left, right) > full_turn:
        raise InvalidInputError(
            f"x ({left:.10g} to {right:.10g}) and y ({bottom:.10g} to {top:.10g}) are not longitudes and latitudes: "
            "check --crs, or swap the columns with --columns"
        )


def wrap_longitudes(stream: PointStream, crs: str, center: float | None) -> PointStream:
    """Shift longitudes by whole turns: to within half a turn of `center`, or else to where they are most compact."""
    (left, _, right, _), full_turn = stream.bounds, get_full_turn(crs)

    def wrap_around(middle: float) -> PointStream:
        return stream.transform(
            lambda chunk: chunk._replace(x=chunk.x - np.rint((chunk.x - middle) / full_turn) * full_turn)
        )

    if center is not None:
        return wrap_around(center) if max(center - left, right - center) > full_turn / 2 else stream
    if right - left <= full_turn / 2:
        return stream
    wrapped = wrap_around(full_turn / 2 if left < 0 else 0)
    return wrapped if wrapped.maximum[0] - wrapped.minimum[0] < 0.75 * (right - left) else stream


def project_stream(stream: PointStream, source_crs: str | None, target_crs: str | None) -> PointStream:
    transformer = create_transformer(source_crs, target_crs)
    if transformer is None:
        return stream

    def project_chunk(chunk: PointChunk) -> PointChunk:
        x, y = transformer.transform(chunk.x, chunk.y)
        if not (is_finite := np.isfinite(x) & np.isfinite(y)).all():
            position = f"({chunk.x[~is_finite][0]:.10g}, {chunk.y[~is_finite][0]:.10g})"
            raise InvalidInputError(f"the point {position} has no position in the output's CRS: check --crs")
        return chunk._replace(x=x, y=y)

    return stream.transform(project_chunk)


def load_survey(
    sources: Sequence[PointSource],
    crs: object = None,
    classes: Classes = None,
    src_nodata: float | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Survey:
    notices = list(dict.fromkeys(notice for source in sources for notice in source.notices))
    wkt, unit = resolve_crs(sources, crs, notices), resolve_unit(sources)
    stream = select_points(sources, classes, src_nodata, notices, progress)
    if src_nodata is None:
        stream = drop_sentinels(stream, notices)
    if wkt and is_geographic(wkt):
        check_angles(stream, wkt)
    return Survey(stream, wkt, unit, notices)
