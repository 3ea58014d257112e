"""`rllog download`: what is in a bucket, as ordinary folders."""

import os
import shutil
import tempfile
from pathlib import Path

from .._bucket.copies import Depth
from .._bucket.helper import helper
from .._bucket.places import STATE, Area, path_below, typed_url
from .._disk.layout import absolute


def download(source: str, folder: str | os.PathLike[str]) -> Path:
    """Copy all that is below a URL to a new folder, which appears whole or not at all."""
    if not (url := typed_url(source)):
        raise ValueError("rllog download takes an s3://, gs:// or az:// URL.")
    if (target := absolute(folder)).exists() and (target.is_file() or any(target.iterdir())):
        raise FileExistsError(f"{target} exists already. Choose another name.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        copy = path_below(Path(scratch, Area.COPY.value), url)
        helper().call("refresh", copy, Depth.EVERYTHING)
        if not copy.is_dir():
            raise FileNotFoundError(f"{url} is neither a run nor a folder of runs.")
        for state in list(copy.glob(f"**/{STATE}")):
            shutil.rmtree(state)
        if target.exists():
            target.rmdir()
        copy.rename(target)
    return target
