"""Centres and intervals of plain arrays. Nothing here knows of runs."""
