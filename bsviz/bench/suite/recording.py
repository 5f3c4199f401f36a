"""Reads and writes recordings: the file that ships with the package, or one of the user's own."""

from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from bsviz.bench.suite.records import Recording
from bsviz.errors import PatternError
from bsviz.formats.writing import write_atomically
from bsviz.pattern.messages import first_problem

SHIPPED_PATH = Path(__file__).with_name("recording.json")
_adapter = TypeAdapter(Recording)


def read(path: Path) -> Recording:
    try:
        return _adapter.validate_json(path.read_bytes())
    except OSError as error:
        raise PatternError(f"{path}: cannot be read ({error.strerror}).") from None
    except ValidationError as error:
        cause = first_problem(error)
        raise PatternError(f"{path} is not a recording ({cause}); name a new file.") from None


def write(path: Path, recording: Recording) -> None:
    write_atomically(path, _adapter.dump_json(recording, indent=1) + b"\n")


@cache
def shipped() -> Recording:
    return read(SHIPPED_PATH)
