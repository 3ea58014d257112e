"""For tests: a logger that keeps everything in memory, and the contract that backends must meet."""

from ._contract import LoggerContract
from ._memory import MemoryLogger

__all__ = ["LoggerContract", "MemoryLogger"]
