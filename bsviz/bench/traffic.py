"""Counts the operations and bytes of a forward pass, over all samples and heads."""

from bsviz.bench.records import Workload
from bsviz.compute.execution import Execution


def operations(pairs: int, workload: Workload) -> int:
    """`pairs` are those of one head. The two matrix products take 4 operations per feature."""
    return 4 * pairs * workload.batch * workload.heads * workload.head_size


def tensor_bytes(seq_len: int, workload: Workload) -> int:
    """Q, K, V and the output, once each."""
    query_bytes = workload.tensor_bytes(seq_len)
    return 2 * (query_bytes + query_bytes // workload.group)


def prefill_reads(
    seq_len: int, workload: Workload, execution: Execution, dense_pairs: int
) -> dict[str, int]:
    """The bytes of keys and values, by label. A tile reads each key once for all its queries."""
    key_bytes, height = 2 * workload.tensor_bytes(1), min(execution.tile[0], seq_len)
    return {
        "Dense, same tile height": max(seq_len, dense_pairs // height) * key_bytes,
        "Every key once": seq_len * key_bytes // workload.group,
        "Read by the tiles": execution.executed_pairs // execution.tile[0] * key_bytes,
    }
