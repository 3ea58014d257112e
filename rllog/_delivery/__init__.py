"""From the log call to the backends: the pump, a lane for each backend, and workers."""
