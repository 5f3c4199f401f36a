"""Records where and when each task of a forward kernel runs, into `Options.time_stamps`.

That tensor is int64 [tasks, FIELDS], in the order of `Schedule.tasks`. Times are nanoseconds on a
clock that all multiprocessors share. The interpreter has no such clock.
"""

import triton
import triton.language as tl

MULTIPROCESSOR, START, END, FIELDS = (tl.constexpr(each) for each in range(4))


@triton.jit
def stamp_start(stamps: tl.tensor, task: tl.tensor) -> None:
    tl.store(stamps + FIELDS * task + START, tl.extra.cuda.globaltimer())
    tl.store(stamps + FIELDS * task + MULTIPROCESSOR, tl.extra.cuda.smid().to(tl.int64))


@triton.jit
def stamp_end(stamps: tl.tensor, task: tl.tensor) -> None:
    tl.store(stamps + FIELDS * task + END, tl.extra.cuda.globaltimer())
