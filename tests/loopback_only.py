"""Inside a new network namespace: bring up its loopback interface, then run a Python script.

Usage: unshare -rn python loopback_only.py SCRIPT
"""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP = 0x8914, 1

with socket.socket() as handle:
    fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
