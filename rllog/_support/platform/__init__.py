"""What differs between Linux and macOS (`posix`) and Windows, for files, locks and signals.

`streams` has what `capture="output"` needs of both, and `procfs` what only Linux tells. The only
other code that asks which system it runs on is that of workers' connections.
"""

import sys

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import posix as _system

take_lock = _system.take_lock
unlock = _system.unlock
sync_file = _system.sync_file
is_held_elsewhere = _system.is_held_elsewhere
open_to_move = _system.open_to_move
movable_opener = _system.movable_opener
long_path = _system.long_path
long_tree = _system.long_tree
name_fault = _system.name_fault
check_private = _system.check_private
is_alive = _system.is_alive
STOP_SIGNALS = _system.STOP_SIGNALS
die_of = _system.die_of
block_signals = _system.block_signals
watch_stop_signals = _system.watch_stop_signals
