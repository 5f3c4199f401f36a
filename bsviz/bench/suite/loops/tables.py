"""The loops' records as rows of text for the terminal and the docs."""

from bsviz import wording
from bsviz.bench.suite.loops.cases import KINDS
from bsviz.bench.suite.records import (
    DENSE,
    FUSED,
    NSA,
    OURS,
    SLICED,
    VARLEN,
    Loop,
    LoopPoint,
    Loops,
)
from bsviz.bench.suite.tables import CONTENDER_TITLES, Rows, as_ratio, in_ms, with_spread

_TITLES = CONTENDER_TITLES | {
    DENSE: "Dense SDPA",
    NSA: "fla's NSA",
    VARLEN: "varlen_attn",
    SLICED: "SDPA on the window's keys",
}


def _title(loop: Loop) -> str:
    kind, workload = KINDS[loop.kind], loop.workload
    title = kind.title.format(count=loop.count, keys=loop.count * loop.block_size)
    if kind.is_decoding:
        return f"{title}, batch {workload.batch}"
    return f"{title}, {'with backward' if workload.backward else 'forward'}"


def _call_ms(point: LoopPoint, contender: str) -> str:
    return in_ms(point.timings[contender].call_ms if contender in point.timings else None)


def _rows(loops: Loops, point: LoopPoint, own: str) -> Rows:
    """One row for each peer. What does not depend on the peer is only in the first."""
    title = _title(point.loop) + (" and deterministic=False" if own == FUSED else "")
    ours = {"Step": title, "bsviz": with_spread(point, own)}
    if point.bytes_read:
        share = loops.bandwidth_share(point)
        ours["Share of bandwidth"] = "–" if share is None else wording.percent(share)
    tried = point.timings | point.not_measured
    peers = [peer for peer in KINDS[point.loop.kind].peers if peer in tried]
    return [
        (dict.fromkeys(ours, "") if at else ours)
        | {
            "Peer": _TITLES.get(peer, "–"),
            "Peer's time": with_spread(point, peer),
            "Host speedup" if point.host_time else "Device speedup": as_ratio(
                point.speedup(peer, own)
            ),
            "Wall time: bsviz, peer": f"{_call_ms(point, own)}, {_call_ms(point, peer)}",
        }
        for at, peer in enumerate(peers or [""])
    ]


def loop_tables(loops: Loops) -> dict[str, Rows]:
    tables: dict[str, Rows] = {}
    for point in loops.points:
        if point.host_time:
            title = "Host time, ms"
        else:
            title = f"{'Decoding' if point.bytes_read else 'Blocks chosen at run time'}, ms"
        for own in (OURS, FUSED) if FUSED in point.timings else (OURS,):
            tables.setdefault(title, []).extend(_rows(loops, point, own))
    return tables


def gaps(loops: Loops) -> list[str]:
    """A sentence for each time that is missing."""
    return [
        f"{_title(point.loop)}: {_TITLES[contender]} was not measured: {reason}"
        for point in loops.points
        for contender, reason in point.not_measured.items()
    ]
