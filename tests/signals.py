"""Sending a signal to one process, on any system. `helpers.script` puts a copy beside a script."""

import ctypes
import os
import signal
import sys

STOP = signal.SIGBREAK if sys.platform == "win32" else signal.SIGTERM
"""The signal by which a process is asked to end."""

KILL = 9


def send_signal(pid, number):
    if sys.platform != "win32" or number == KILL:
        return os.kill(pid, number)
    # For Ctrl-C and Ctrl-Break, a console runs CtrlRoutine on a new thread in each of its
    # processes. Doing that for it spares the others, and Wine's console sends no Ctrl-Break.
    event = {signal.SIGINT: signal.CTRL_C_EVENT, signal.SIGBREAK: signal.CTRL_BREAK_EVENT}[number]
    kernel, pointer = ctypes.WinDLL("kernel32"), ctypes.c_void_p
    kernel.OpenProcess.restype = kernel.CreateRemoteThread.restype = pointer
    process = pointer(kernel.OpenProcess(0x1FFFFF, False, pid))
    routine = ctypes.WinDLL("kernelbase").CtrlRoutine
    thread = kernel.CreateRemoteThread(process, None, pointer(), routine, pointer(event), 0, None)
    assert thread, ctypes.WinError()
    kernel.CloseHandle(pointer(thread))
    kernel.CloseHandle(process)
