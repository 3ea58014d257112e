"""A run folder: its format, tables, rewinds, positions and attempts. `RunFolder` is the way in."""
