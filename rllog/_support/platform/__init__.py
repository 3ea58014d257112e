"""All that differs between Linux, macOS and Windows. No other module asks which it runs on.

`posix` and `windows` define the same names for files and locks, and this module picks one set.
"""

import sys

if sys.platform == "win32":
    from .windows import is_held_elsewhere, long_path, open_to_move, sync_file, take_lock, unlock
else:
    from .posix import is_held_elsewhere, long_path, open_to_move, sync_file, take_lock, unlock

__all__ = ["is_held_elsewhere", "long_path", "open_to_move", "sync_file", "take_lock", "unlock"]
