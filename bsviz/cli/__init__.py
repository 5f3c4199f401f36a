"""The `bsviz` command."""

import os
import sys
from collections.abc import Sequence

from bsviz.cli.arguments import parser
from bsviz.errors import BackendUnavailableError, PatternError

BAD_INPUT, UNAVAILABLE, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        status = int(arguments.run(arguments))
        sys.stdout.flush()
        return status
    except (PatternError, BackendUnavailableError) as error:
        print(f"bsviz: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, PatternError) else UNAVAILABLE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "out of memory" not in str(error).lower():
            raise
        print("bsviz: out of memory; use fewer tokens or heads.", file=sys.stderr)
        return BAD_INPUT
