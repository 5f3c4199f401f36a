"""A real server on a free loopback port."""

import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command=(sys.executable, "-m", "bsviz"), env=os.environ, cwd=None, port=None):
    port = port or free_port()
    environment = env | {"STREAMLIT_SERVER_HEADLESS": "true"}
    with subprocess.Popen([*command, "--port", str(port)], cwd=cwd, env=environment) as server:
        try:
            address = f"http://127.0.0.1:{port}"
            for _ in range(600):
                try:
                    urllib.request.urlopen(f"{address}/_stcore/health").close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield address
        finally:
            server.terminate()


def _for_each_worker(act):
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "bsviz.jobs" in process.cmdline():
                act(process)


@contextmanager
def paused_workers():
    """No job ends meanwhile. Without this, a job could end before a slow browser has shown it."""
    done = threading.Event()

    def pause():
        while not done.wait(0.2):
            _for_each_worker(psutil.Process.suspend)

    _for_each_worker(psutil.Process.suspend)
    pausing = threading.Thread(target=pause)
    pausing.start()
    try:
        yield
    finally:
        done.set()
        pausing.join()
        _for_each_worker(psutil.Process.resume)
