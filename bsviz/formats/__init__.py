"""Patterns from files."""

from bsviz.formats.files import load, read

__all__ = ["load", "read"]
