"""Bridges to other frameworks. Each module imports its own framework, and no other."""
