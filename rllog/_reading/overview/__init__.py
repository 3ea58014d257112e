"""Runs in a few numbers each, for `rllog ls`, `--where`, `analysis.summary` and notebooks."""
