"""The `bsviz` command."""

import errno
import io
import os
import sys
from collections.abc import Sequence

from bsviz.cli.arguments import check_server_flags, parser
from bsviz.errors import BackendUnavailableError, PatternError

BAD_INPUT, UNAVAILABLE, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _run(argv: Sequence[str] | None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results hold signs such as × and µ, and users' names, which not every locale can encode.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        arguments = parser().parse_args(argv)
        check_server_flags(arguments)
        return int(arguments.run(arguments))
    finally:
        # Flushing here lets `main` report a failed write. At exit it would be too late.
        sys.stdout.flush()


def _discard_output() -> None:
    """Python would otherwise try the failed write again as it exits, and print a second error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(argv)
    except (PatternError, BackendUnavailableError) as error:
        print(f"bsviz: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, PatternError) else UNAVAILABLE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe.
        _discard_output()
        return PIPE_CLOSED
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRORS:
            raise
        _discard_output()
        place = error.filename or "the output"
        print(f"bsviz: {place} cannot be written ({error.strerror}).", file=sys.stderr)
        return BAD_INPUT
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "out of memory" not in str(error).lower():
            raise
        print("bsviz: out of memory; use fewer tokens or heads.", file=sys.stderr)
        return BAD_INPUT
