"""From the log call to the backends: backlogs, threads, workers and shutdown."""
