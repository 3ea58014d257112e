"""Both ends of a worker's connection to the run's owner: a socket, or on Windows a named pipe."""

import sys

if sys.platform == "win32":
    from .pipes import SEND_FLAGS, Connection, Hub, connect, peek
else:
    from .sockets import SEND_FLAGS, Connection, Hub, connect, peek

__all__ = ["SEND_FLAGS", "Connection", "Hub", "connect", "peek"]
