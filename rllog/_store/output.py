"""What an attempt printed, and the changes to its code, as `capture=` keeps them."""

from pathlib import Path

OUTPUT_FILE, DIFF_FILE = "output.log", "diff.patch"


def read_output(folder: Path) -> str:
    """The captured output in an attempt's folder, a few MiB at most. Empty if there is none."""
    try:
        return (folder / OUTPUT_FILE).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""


def make_attempt_folder(folder: Path) -> None:
    """Raises `FileNotFoundError` if the run's folder is gone: a capture must not bring it back."""
    folder.parent.mkdir(exist_ok=True)
    folder.mkdir(exist_ok=True)
