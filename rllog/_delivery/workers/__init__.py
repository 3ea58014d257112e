"""Both ends of a worker's connection to the process that owns the run."""
