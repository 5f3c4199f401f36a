"""Records the times of the simple and the tuned kernel, which the app shows without a GPU."""

from pydantic import TypeAdapter

import bsviz
from bsviz.bench.kernel_records import RECORDED_TIMES_PATH, KernelTimes
from bsviz.bench.records import Workload
from bsviz.bench.simple_run import run_simple

times = run_simple(bsviz.preset("bigbird", 16_384), Workload(backend="triton")).times
assert times, "A kernel does not match the reference."
RECORDED_TIMES_PATH.write_bytes(TypeAdapter(KernelTimes).dump_json(times, indent=1) + b"\n")
