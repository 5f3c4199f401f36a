"""One press of Run: a check and a benchmark on the same back end."""

from bsviz.compute.benchmark import benchmark
from bsviz.compute.machine import place
from bsviz.compute.records import Trial, Workload
from bsviz.compute.verify import verify
from bsviz.pattern import Pattern
from bsviz.progress import Report, silent, within


def run_trial(pattern: Pattern, workload: Workload, report: Report = silent) -> Trial:
    workload, _ = place(pattern, workload, prefer_kernel=True)
    # The benchmark goes first, since it reports how long the kernel took to compile.
    timed = benchmark(pattern, workload, within(report, 0, 0.5))
    return Trial(verify(pattern, workload, within(report, 0.5, 1)), timed)
