"""Starts the app's web server."""

import os
import socket
import sys
from argparse import Namespace

from bsviz.errors import PatternError
from bsviz.quality.records import MODELS_VARIABLE
from bsviz.ui import APP_DIRECTORY


def _check_address(host: str, port: int | None) -> None:
    if port is not None and not 1 <= port <= 65535:
        raise PatternError(f"--port must be 1 to 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port or 0), family=family).close()
    except OSError as error:
        raise PatternError(
            f"cannot listen on {host}:{port or 8501} ({error.strerror}); change --host or --port."
        ) from None


def serve(arguments: Namespace) -> int:
    from streamlit.web import cli

    _check_address(arguments.host, arguments.port)
    if arguments.models is not None:
        os.environ[MODELS_VARIABLE] = arguments.models
    options = ["--server.address", arguments.host, "--server.fileWatcherType", "none"]
    if arguments.port:
        options += ["--server.port", str(arguments.port)]
    sys.argv = ["streamlit", "run", str(APP_DIRECTORY / "app.py"), *options]
    cli.main(prog_name="streamlit", standalone_mode=False)
    return 0
