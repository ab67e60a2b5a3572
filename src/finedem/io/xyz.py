from finedem.io.band import StoredBand
from finedem.io.paths import Location


def is_table(location: Location, text: str) -> bool:
    return False


def read_xyz_band(location: Location, name: str) -> StoredBand:
    raise NotImplementedError
