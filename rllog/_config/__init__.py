"""Configs as plain data: from objects and files, within limits, and with secrets masked."""
