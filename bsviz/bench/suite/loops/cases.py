"""The steps that are measured, their sizes and their peers."""

from dataclasses import dataclass, replace

from bsviz.bench.records import Workload
from bsviz.bench.suite.records import DENSE, FLEX, NSA, SLICED, VARLEN, Loop

DECODE_BLOCKS, DECODE_WINDOW = "decode-blocks", "decode-window"
TOP_BLOCKS, PER_TOKEN = "top-blocks", "per-token"
DOCUMENTS, SMALL_CALL = "documents", "small-call"


@dataclass(frozen=True)
class LoopKind:
    title: str
    """A format string over a `Loop`'s `count`, and `keys`, the keys in that many blocks."""
    peers: tuple[str, ...]
    is_decoding: bool = False
    host_time: bool = False


KINDS = {
    DECODE_BLOCKS: LoopKind("{count} random blocks", (DENSE,), is_decoding=True),
    DECODE_WINDOW: LoopKind("Window of {keys:,}", (SLICED, DENSE), is_decoding=True),
    TOP_BLOCKS: LoopKind("New top-{count} blocks, choosing included", (FLEX,)),
    PER_TOKEN: LoopKind("{count} blocks for each token", (NSA, DENSE)),
    DOCUMENTS: LoopKind("{count} new packed documents", (VARLEN,), host_time=True),
    SMALL_CALL: LoopKind("A small call", (DENSE,), host_time=True),
}


def standard_loops() -> list[Loop]:
    decoding = [
        Loop(kind, Workload(batch, 32, 128, key_heads=8), 131_072, 64, 64)
        for kind in (DECODE_BLOCKS, DECODE_WINDOW)
        for batch in (1, 16)
    ]
    training = [
        Loop(TOP_BLOCKS, Workload(1, 16, 128), 32_768, 128, 16),
        Loop(PER_TOKEN, Workload(1, 64, 128, key_heads=4), 16_384, 64, 16),
        Loop(DOCUMENTS, Workload(1, 16, 128), 32_768, 128, 32),
        Loop(SMALL_CALL, Workload(1, 4, 64), 256, 64, 2),
    ]
    return decoding + [
        replace(loop, workload=replace(loop.workload, backward=backward))
        for loop in training
        for backward in (False, True)
    ]


def bytes_read(loop: Loop) -> int | None:
    """In decoding, the size of the keys and values that one step is allowed to attend."""
    if not KINDS[loop.kind].is_decoding:
        return None
    return 2 * loop.workload.tensor_bytes(loop.count * loop.block_size) // loop.workload.group
