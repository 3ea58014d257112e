"""Telling what a file is that rllog does not read, so that a refusal can say so."""

import zipfile
from contextlib import suppress
from pathlib import Path

_WORKBOOK = "a spreadsheet's workbook. Save it as CSV"
_ARCHIVE = "archive. Unpack it, and read what it holds"
_PICKLE = "a pickle or a checkpoint, which rllog never loads to read a run"
# By the offset and the bytes that mark each.
_SIGNATURES = {
    (0, b"\xd0\xcf\x11\xe0"): _WORKBOOK,
    (0, b"\x1f\x8b"): f"a gzip {_ARCHIVE}",
    (0, b"\xfd7zXZ"): f"an xz {_ARCHIVE}",
    (0, b"7z\xbc\xaf"): f"a 7z {_ARCHIVE}",
    (0, b"\x28\xb5\x2f\xfd"): f"a zstd {_ARCHIVE}",
    (4, b"1AY&SY"): f"a bzip2 {_ARCHIVE}",
    (257, b"ustar"): f"a tar {_ARCHIVE}",
    (0, b":W&B"): "W&B's own log. Export the run's history as CSV",
    (0, b"SQLite format 3"): "an SQLite database, as MLflow and Trackio keep. Export it as CSV",
    (0, b"PAR1\x15"): "a Parquet table. Save it as CSV",
    (0, b"\x89HDF"): "an HDF5 file. Save its curves as CSV",
    (0, b"\x93NUMPY"): "a NumPy array, which has no names or steps. Save it as CSV with a header",
    **{(0, bytes([0x80, protocol])): _PICKLE for protocol in range(2, 6)},
}
_ZIP_MEMBERS = {
    "[Content_Types].xml": _WORKBOOK,
    "mimetype": _WORKBOOK,
    "data.pkl": _PICKLE,
    "policy.pth": _PICKLE,
}


def binary_kind(path: Path) -> str | None:
    """What the file is and what to do about it, to follow "X is". None if that is not known."""
    with open(path, "rb") as file:
        start = file.read(512)
    if start.startswith(b"PK\x03\x04"):
        return _zip_kind(path)
    return next(
        (kind for (at, mark), kind in _SIGNATURES.items() if start.startswith(mark, at)), None
    )


def _zip_kind(path: Path) -> str:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if names and all(name.endswith(".npy") for name in names):
            return "an archive of NumPy arrays, and not the evaluations of Stable-Baselines3"
        for name in names:
            if name.count("/") <= 1 and (kind := _ZIP_MEMBERS.get(name.rpartition("/")[2])):
                return kind
    return f"a zip {_ARCHIVE}"
