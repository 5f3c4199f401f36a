"""One press of Run: a check and a benchmark on the same back end."""

from bsviz.compute.benchmark import benchmark
from bsviz.compute.records import Trial, Workload
from bsviz.compute.verify import verify
from bsviz.pattern import Pattern
from bsviz.progress import Report, silent, within


def run_trial(pattern: Pattern, workload: Workload, report: Report = silent) -> Trial:
    report(0, "Checking the kernel")
    verification = verify(pattern, workload, within(report, 0, 0.6))
    return Trial(verification, benchmark(pattern, verification.workload, within(report, 0.6, 1)))
