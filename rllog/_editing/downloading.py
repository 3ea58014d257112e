"""`rllog download`: what is in a bucket, as ordinary folders."""

import os
import shutil
from pathlib import Path

from .._bucket.copies import Depth
from .._bucket.places import STATE, typed_url
from .._disk.layout import LOCK, absolute
from .._reading.finding import existing_path
from .forking import appearing_whole


def download(url: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Path:
    """Copy all that is below a URL to a new folder, with checkpoints and media."""
    if not typed_url(url):
        raise ValueError(f"{url} is not an s3://, gs:// or az:// URL.")
    if (target := absolute(folder)).exists() and (target.is_file() or any(target.iterdir())):
        raise FileExistsError(f"{target} exists already. Choose another name.")
    if not (copy := existing_path(url, None, Depth.EVERYTHING)).is_dir():
        raise NotADirectoryError(f"{typed_url(url)} is a file. Name a run, or a folder of runs.")
    with appearing_whole(target) as new:
        shutil.copytree(copy, new, ignore=shutil.ignore_patterns(STATE, LOCK), dirs_exist_ok=True)
    shutil.rmtree(copy, ignore_errors=True)  # Or it would take as much room again.
    return target
