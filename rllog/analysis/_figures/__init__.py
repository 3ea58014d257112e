"""Figures: what a chart shows, the look that all share, and drawing them with matplotlib."""
