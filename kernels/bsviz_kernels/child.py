"""A Python child process that exchanges pickled messages with its parent, and exits with it.

multiprocessing does not suit this job. It imports the parent's main script again, and it cannot set
the child's environment variables before the imports that read them.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any


class ChildExitedError(RuntimeError):
    """The child process ended before it answered."""


def _write(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


class Child:
    """The parent's side of the connection. It starts `module`, which must call `connect`."""

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        self._parent, self._was_killed = os.getpid(), False
        search_path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **search_path, **(environment or {})},
            # Ctrl-C is for the parent; the child ends when its pipe closes.
            process_group=0,
        )

    @property
    def alive(self) -> bool:
        # After a fork the child and its pipes still belong to the original parent.
        return self._parent == os.getpid() and not self._was_killed and self._process.poll() is None

    @property
    def process_id(self) -> int:
        return self._process.pid

    def send(self, message: Any) -> None:
        assert self._process.stdin
        try:
            # The child's listening thread reads only the outer pickle, which holds plain bytes.
            _write(self._process.stdin, pickle.dumps(message))
        except OSError:
            raise self._exited() from None

    def receive(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise self._exited() from None

    def kill_nowait(self) -> None:
        """Kills the child but does not wait for its exit, which can take seconds on a busy machine."""
        self._was_killed = True
        self._process.kill()

    def kill(self) -> None:
        self.kill_nowait()
        self._process.wait()

    def _exited(self) -> ChildExitedError:
        self.kill()
        return ChildExitedError(f"The process ended with status {self._process.returncode}.")


def connect() -> tuple[Iterator[Any], Callable[[Any], None]]:
    """The child's side: returns the parent's messages, and a function that sends a reply."""
    replies = os.fdopen(os.dup(1), "wb")
    # Whatever a library prints must not end up among the replies.
    os.dup2(2, 1)
    requests = os.fdopen(os.dup(0), "rb")
    # On Windows, SciPy's libraries hang as they load while a thread is reading standard input.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # This has its own thread, so that the child exits with its parent even during a long job.
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)

    def reply(message: Any) -> None:
        try:
            _write(replies, message)
        except BrokenPipeError:
            # The parent has gone, and `listen` has not noticed yet.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    # Unpickling imports modules, and PyTorch's imports can fail if two threads run them at once.
    return map(pickle.loads, iter(inbox.get, None)), reply
