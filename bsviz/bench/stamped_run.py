"""Measures a timeline on the GPU. The kernel with time stamps is a separate build, and no reported
time comes from it.
"""

from typing import Any

import torch

from bsviz.bench.checker import QUICK_ROWS, Checker
from bsviz.bench.machine import device_name, place, random_tensors
from bsviz.bench.records import MISMATCH, Workload
from bsviz.compute.runners import Runner, runner_for
from bsviz.errors import PatternError
from bsviz.pattern import Pattern
from bsviz.progress import Report, silent
from bsviz.replay import measured, switches, timeline
from bsviz_kernels.options import LOG2_E, Options
from bsviz_kernels.plan import Pass, Plan
from bsviz_kernels.schedule import Schedule, build_schedule
from bsviz_kernels.tiles import retile
from bsviz_kernels.tuning import Config

# The stamps of the last launch are kept. The earlier ones fill the caches, as in a timing.
_LAUNCHES = 5


class SwitchedPlan(Plan):
    """A plan for one sample whose heads share a pattern, with its forward schedule switched."""

    def __init__(self, like: Plan, setting: switches.Switches) -> None:
        super().__init__(like.blocks, 1, like.heads // like.group_size, like.card, like.configs)
        self.setting = setting

    def schedule(self, name: Pass, config: Config | None = None) -> Schedule:
        config = config or self.configs.forward
        tiles = retile(self.blocks[0], config.tile_m, config.tile_n)
        workers = self.card.multiprocessors * config.programs_per_sm
        found = switches.switched(build_schedule([(tiles,)] * self.heads, 1, workers), self.setting)
        return switches.for_persistent_kernel(found, workers) if config.hopper else found


def measure_timeline(
    pattern: Pattern, heads: int, head_size: int, report: Report = silent
) -> measured.MeasuredTimeline:
    # Unlike bfloat16, float16 works on every card that can run the kernel.
    wanted = Workload(heads=heads, head_size=head_size, dtype="float16", backend="triton")
    workload, device = place(pattern, wanted)
    report(0, "Running the kernel with time stamps (a first run also compiles it)")
    checker = Checker(pattern, workload, random_tensors(pattern, workload, device), QUICK_ROWS)
    runner = runner_for((pattern,), checker.inputs[0], heads, "triton")
    usual = runner.plan
    kernels: Any = runner.backend
    assert isinstance(usual, Plan)
    timeline.require_drawable(pattern, heads, usual.configs.forward)
    if not len(usual.schedule("forward").tasks):
        raise PatternError("The pattern allows no pair, so there is no task to measure.")

    stamped = []
    for done, setting in enumerate(switches.EVERY_SETTING):
        plan = SwitchedPlan(usual, setting)
        # A failed self-test would replace the kernel, and with it the number of tasks.
        configs = filter(None, (plan.configs.forward, plan.configs.forward.fallback))
        most_tasks = max(len(plan.schedule("forward", each).tasks) for each in configs)
        stamps = torch.zeros(most_tasks, 3, dtype=torch.int64, device=device)
        options = Options(head_size**-0.5 * LOG2_E, time_stamps=stamps)
        switched = Runner[Plan](runner.name, kernels, plan)
        for _ in range(_LAUNCHES):
            output = switched.forward(options, *checker.inputs)[0]
        if not checker.passes({"output": output}):
            raise PatternError(f"The kernel with time stamps is not shown: {MISMATCH}.")
        config = plan.config_in_use("forward")
        schedule = plan.schedule("forward", config)
        found = stamps[: len(schedule.tasks)].cpu().numpy()
        stamped.append(measured.StampedLaunch(setting, schedule, found))
        report((done + 1) / len(switches.EVERY_SETTING), "Measuring the other settings")

    count, tile = usual.card.multiprocessors, (config.tile_m, config.tile_n)
    launches = measured.arrange(stamped, count, config.programs_per_sm)
    name = device_name(device)
    return measured.MeasuredTimeline(name, pattern.seq_len, tile, heads, count, launches)
