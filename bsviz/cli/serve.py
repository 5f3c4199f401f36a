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
    from streamlit import net_util
    from streamlit.web import cli

    from bsviz.course.library import FOLDER_VARIABLE

    _check_address(arguments.host, arguments.port)
    if arguments.models is not None:
        os.environ[MODELS_VARIABLE] = arguments.models
    if arguments.lessons is not None:
        if not arguments.lessons.is_dir():
            raise PatternError(f"--lessons names {arguments.lessons}, which is not a folder.")
        os.environ[FOLDER_VARIABLE] = str(arguments.lessons.resolve())
    # Streamlit would ask a web service for this machine's public address.
    net_util.get_external_ip = lambda: None  # type: ignore[assignment]
    options = ["--server.address", arguments.host, "--server.fileWatcherType", "none"]
    if arguments.port:
        options += ["--server.port", str(arguments.port)]
    sys.argv = ["streamlit", "run", str(APP_DIRECTORY / "app.py"), *options]
    cli.main(prog_name="streamlit", standalone_mode=False)
    return 0
