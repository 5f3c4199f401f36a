"""Lessons and challenges: TOML files whose numbers are computed when they are shown."""
