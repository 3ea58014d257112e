"""A reader for each form in which runs lie on disk. Each returns plain `Contents`.

The modules here read what many tools write: event files, and tables, which `grid` splits into
cells. `tools` has a module for each tool that has files or a layout of its own.
"""
