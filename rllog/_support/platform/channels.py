"""Workers' connections, as this system has them. Both kinds have the same names."""

import sys

if sys.platform == "win32":
    from .pipes import SEND_FLAGS, Connection, Hub, connect, peek
else:
    from .sockets import SEND_FLAGS, Connection, Hub, connect, peek

__all__ = ["SEND_FLAGS", "Connection", "Hub", "connect", "peek"]
