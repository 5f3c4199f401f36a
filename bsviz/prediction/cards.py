"""Reads and writes calibrations: those that ship with the package, or one of the user's own."""

import os
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from bsviz.errors import PatternError
from bsviz.formats.writing import write_atomically
from bsviz.pattern.messages import first_problem
from bsviz.prediction.records import Calibration

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.json"))}
OWN_CARD_VARIABLE = "BSVIZ_CARD"
_USUAL = "h200"
_adapter = TypeAdapter(Calibration)


def default() -> str:
    """A *card* is the name of a shipped calibration, or the path of a file."""
    return os.environ.get(OWN_CARD_VARIABLE) or _USUAL


def offered() -> list[str]:
    """The default comes first."""
    return list(dict.fromkeys([default(), *SHIPPED]))


@lru_cache(maxsize=8)
def _read(path: Path, modified_ns: int) -> Calibration:
    return _adapter.validate_json(path.read_bytes())


def load(card: str) -> Calibration:
    path = SHIPPED.get(card.lower(), Path(card))
    try:
        return _read(path, path.stat().st_mtime_ns)
    except FileNotFoundError:
        raise PatternError(
            f"The card {card} is neither a file nor one of {', '.join(SHIPPED)}. "
            "`bsviz calibrate` writes a file for another card."
        ) from None
    except OSError as error:
        raise PatternError(f"{path}: cannot be read ({error.strerror}).") from None
    except ValidationError as error:
        raise PatternError(f"{path} is not a calibration ({first_problem(error)}).") from None


def write(path: Path, calibration: Calibration) -> None:
    write_atomically(path, _adapter.dump_json(calibration) + b"\n")
