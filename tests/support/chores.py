"""Jobs for the worker's tests."""

import os
import signal
import time

from bsviz import PatternError


def process_id(report):
    print("stray output must not reach the parent's pipe")
    return os.getpid()


def sleep(seconds, report):
    report(0.5, f"asleep in {os.getpid()}")
    time.sleep(seconds)
    return seconds


def fail(how, report):
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    raise {"refused": PatternError, "memory": MemoryError, "fault": RuntimeError}[how]("the cause")


def span(report):
    start = time.monotonic()
    time.sleep(0.02)
    return start, time.monotonic()
