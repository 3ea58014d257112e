"""The files that make up the page, and what a browser may let it load."""

from importlib.util import find_spec
from pathlib import Path

from .._support.process import require

STATIC = Path(__file__).with_name("static")
LIBRARIES = ("bokeh.min.js", "bokeh-api.min.js")
POLICY = (
    # BokehJS writes its own <style> elements.
    "default-src 'none'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "media-src 'self'; base-uri 'none'; form-action 'none'"
)
"""The part of the Content-Security-Policy that the server and a snapshot share."""


def page_files() -> dict[str, Path]:
    """Our own files and the chart library's, by name."""
    library = package_folder("bokeh") / "server" / "static" / "js"
    return {path.name: path for path in (*STATIC.iterdir(), *map(library.joinpath, LIBRARIES))}


def package_folder(package: str) -> Path:
    """Where a package of the extra is. Importing Bokeh would take longer than all else does."""
    spec = find_spec(package) or require(package, "rllog view", "view").__spec__
    return Path(str(spec.origin)).parent
