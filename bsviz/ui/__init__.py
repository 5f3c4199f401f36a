"""The app's shell, state and shared widgets."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]

APP_DIRECTORY = _PACKAGE / "_app" if (_PACKAGE / "_app").is_dir() else _PACKAGE.parent
"""Holds app.py and pages/: inside the package in a wheel, beside it in a checkout."""
