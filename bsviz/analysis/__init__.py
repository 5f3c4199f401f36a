"""Figures derived from a pattern without running it: work, reach and warnings."""
