"""The unit of a file's elevations."""

import re

FOOT = 0.3048
US_SURVEY_FOOT = 1200 / 3937
UNIT_PATTERNS = {
    r"m|met(er|re)s?|m ?(asl|amsl|msl)|(m|met(er|re)s?) (above|below|relative) .*": 1.0,
    r"dm|decimet(er|re)s?": 0.1,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"km|kilomet(er|re)s?": 1000.0,
    r"(international )?(ft|foot|feet)( international| intl)?": FOOT,
    r"(us ?(survey)?|survey) ?(ft|foot|feet)|(ft|foot|feet) ?(us|survey|us survey)": US_SURVEY_FOOT,
    r"fathoms?": 6 * FOOT,
}


def get_metres_per_unit(name: str) -> float | None:
    """Return the size of a length unit as GDAL, PROJ, ESRI or CF spell it, or None if `name` is not one."""
    words = " ".join(re.findall(r"[a-z0-9]+", name.lower().replace(".", "")))
    return next((size for pattern, size in UNIT_PATTERNS.items() if re.fullmatch(pattern, words)), None)
