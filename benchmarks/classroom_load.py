"""A class on one server: python benchmarks/classroom_load.py [SECONDS]

Starts the app on loopback. Each visitor speaks Streamlit's own protocol and changes the window's
radius or dilation every two seconds, always to a pattern that no one has had, so no cache helps.
Three more keep the job queues busy. Linux only, since it reads the server's memory from /proc.
"""

import asyncio
import os
import random
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import ClientConnection, connect

import bsviz
from bsviz.formats import links

VISITORS, SECONDS_BETWEEN_EDITS = 30, 2
PAGES = ("", "reach", "paint")
JOBS = {"kernel": "run", "train": "train", "find": "search"}
WARM_UP_SECONDS = 15
MOST_RADIUS = 60


@dataclass
class Tally:
    reruns: list[tuple[float, str, float]] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    jobs: int = 0


@dataclass
class Visitor:
    connection: ClientConnection
    page: str
    query: str
    tally: Tally
    widgets: dict[str, str] = field(default_factory=dict)
    page_hash: str = ""

    async def rerun(self, key: str = "", **value: float) -> None:
        request = BackMsg()
        run = request.rerun_script
        run.query_string, run.page_name, run.page_script_hash = (
            self.query,
            self.page,
            self.page_hash,
        )
        if key:
            run.widget_states.widgets.add(id=self.widgets[key], **value)
        await self.connection.send(request.SerializeToString())
        while True:
            message = ForwardMsg.FromString(await self.connection.recv())
            kind = message.WhichOneof("type")
            if kind == "script_finished":
                return
            if kind == "navigation":
                self.page_hash = message.navigation.page_script_hash
            elif kind == "delta" and (name := message.delta.new_element.WhichOneof("type")):
                element = getattr(message.delta.new_element, name)
                if name == "exception" or (name == "alert" and element.format == element.ERROR):
                    self.tally.errors.append(str(element))
                elif name in ("number_input", "button"):
                    self.widgets[element.id.split("-", 2)[2]] = element.id


def own_link(number: int) -> str:
    pattern = bsviz.preset("window-stripes-globals")
    block = [63, number]
    return f"{links.PARAMETER}={links.encode(pattern.replace(remove_blocks=[block]))}"


async def visit(address: str, number: int, page: str, end: float, tally: Tally) -> None:
    rng = random.Random(number)
    await asyncio.sleep(rng.uniform(0, SECONDS_BETWEEN_EDITS))
    async with connect(
        address, subprotocols=["streamlit"], max_size=None, proxy=None
    ) as connection:
        visitor = Visitor(connection, page, own_link(number), tally)
        await visitor.rerun()
        edit, due = 0, time.monotonic()
        while time.monotonic() < end:
            edit, due = edit + 1, max(due + SECONDS_BETWEEN_EDITS, time.monotonic())
            await asyncio.sleep(due - time.monotonic())
            start, (lap, radius) = time.monotonic(), divmod(edit, MOST_RADIUS)
            name, value = ("radius", radius) if radius else ("dilation", 1 + lap)
            await visitor.rerun(f"rule_0_window_{name}", double_value=value)
            if page in JOBS:
                await visitor.rerun(JOBS[page], trigger_value=True)
                tally.jobs += 1
            else:
                tally.reruns.append((start, page or "design", 1000 * (time.monotonic() - start)))


def resident_mib(process: int) -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


async def run_class(port: int, server: int, seconds: float) -> None:
    tally, start = Tally(), time.monotonic() + WARM_UP_SECONDS
    pages = [*(PAGES[number % len(PAGES)] for number in range(VISITORS)), *JOBS]
    address = f"ws://127.0.0.1:{port}/_stcore/stream"
    visits = asyncio.gather(
        *(visit(address, *each, start + seconds, tally) for each in enumerate(pages))
    )
    memory = []
    for sixth in range(1, 7):
        await asyncio.wait([visits], timeout=start + seconds * sixth / 6 - time.monotonic())
        memory.append(f"{resident_mib(server):.0f}")
    await visits
    print(
        f"{tally.jobs} jobs ended, {len(tally.errors)} errors",
        *list(set(tally.errors))[:3],
        sep="\n",
    )
    for page in ("all", "design", *PAGES[1:]):
        times = [ms for at, name, ms in tally.reruns if at >= start and page in ("all", name)]
        median, high, most = np.percentile(times, [50, 95, 100])
        print(
            f"{page}: {len(times)} reruns, median {median:.0f} ms, 95th percentile {high:.0f}, "
            f"most {most:.0f}"
        )
    sixths = [
        [ms for at, _, ms in tally.reruns if (at - start) * 6 // seconds == nth] for nth in range(6)
    ]
    print(
        "95th percentile in each sixth, ms:", *(f"{np.percentile(each, 95):.0f}" for each in sixths)
    )
    print(f"Server memory after each sixth, MiB: {', '.join(memory)}")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "bsviz", "--port", str(port)]
    environment = os.environ | {"STREAMLIT_SERVER_HEADLESS": "true"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.1)
            asyncio.run(run_class(port, server.pid, float(sys.argv[1]) if sys.argv[1:] else 240))
        finally:
            server.terminate()
