"""Counts the operations and bytes of a forward pass, over all samples and heads."""

import numpy as np

from bsviz.bench.records import Workload
from bsviz.compute.execution import Execution
from bsviz.pattern import Pattern


def operations(pairs: int, workload: Workload) -> int:
    """`pairs` are those of one head. The two matrix products take 4 operations per feature."""
    return 4 * pairs * workload.batch * workload.heads * workload.head_size


def tensor_bytes(seq_len: int, workload: Workload) -> int:
    """Q, K, V and the output, once each."""
    query_bytes = workload.tensor_bytes(seq_len)
    return 2 * (query_bytes + query_bytes // workload.group)


def _dense_tiles(pattern: Pattern, height: int, width: int) -> int:
    """The tiles that hold a dense pair. In each row of tiles they lie side by side."""
    first_queries = np.arange(0, pattern.seq_len, height)
    last_queries = np.minimum(first_queries + height, pattern.seq_len) - 1
    first_keys, _ = pattern.dense_keys(first_queries)
    _, key_ends = pattern.dense_keys(last_queries)
    return int(np.sum((key_ends - 1) // width - first_keys // width + 1))


def prefill_reads(pattern: Pattern, workload: Workload, execution: Execution) -> dict[str, int]:
    """The bytes of keys and values, by label. A tile reads each key once for all its queries."""
    key_bytes, (height, width) = 2 * workload.tensor_bytes(1), execution.tile
    return {
        "Dense, in the same tiles": _dense_tiles(pattern, height, width) * width * key_bytes,
        "Every key once": pattern.seq_len * key_bytes // workload.group,
        "Read by the tiles": execution.executed_pairs // height * key_bytes,
    }
