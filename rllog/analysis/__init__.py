"""Reading runs back. The public names are `rllog.read_run`, `read_runs` and `compare`."""
