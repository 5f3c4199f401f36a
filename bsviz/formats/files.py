"""The one way in for files, whether they come from a path or an upload."""

import os
from pathlib import Path
from typing import Any

from bsviz.errors import PatternError
from bsviz.formats import json_text, text
from bsviz.pattern import Pattern

MAX_FILE_BYTES = 64 * 2**20


def load(path: str | os.PathLike[str], **overrides: Any) -> Pattern:
    """Reads a JSON spec. `overrides`, such as `seq_len`, supply or replace its fields."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise PatternError(f"{path}: cannot be read ({error.strerror}).") from None
    return read(data, str(path), **overrides)


def read(data: bytes, name: str, **overrides: Any) -> Pattern:
    """Like `load`, for a file's contents. Errors begin with `name`."""
    try:
        if len(data) > MAX_FILE_BYTES:
            raise PatternError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
        spec = json_text.parse(text.decode(data))
        return Pattern.from_dict(spec | overrides if isinstance(spec, dict) else spec)
    except PatternError as error:
        raise PatternError(f"{name}: {error}") from None
