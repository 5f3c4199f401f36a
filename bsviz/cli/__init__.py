"""The `bsviz` command."""

import sys
from collections.abc import Sequence

from bsviz.cli.arguments import parser
from bsviz.errors import BackendUnavailableError, PatternError

BAD_INPUT, UNAVAILABLE, INTERRUPTED = 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (PatternError, BackendUnavailableError) as error:
        print(f"bsviz: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, PatternError) else UNAVAILABLE
    except KeyboardInterrupt:
        return INTERRUPTED
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "out of memory" not in str(error).lower():
            raise
        print("bsviz: out of memory; use fewer tokens or heads.", file=sys.stderr)
        return BAD_INPUT
