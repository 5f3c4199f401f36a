"""Lets two consumers take turns at a part of their loops. Consumer 0 has the first turn.

Each waits at its own named barrier, which completes when the other has arrived there too.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

# Triton takes named barriers from 0 on: two for the program, and one for each group of warps.
_FIRST_BARRIER = 8
_THREADS_OF_BOTH = 256


@gluon.constexpr_function
def _barrier_ptx(action: str, consumer: int) -> str:
    return f"bar.{action} {_FIRST_BARRIER + consumer}, {_THREADS_OF_BOTH}; mov.u32 $0, 0;"


@gluon.jit
def await_turn(CONSUMER: gl.constexpr) -> None:
    gl.inline_asm_elementwise(_barrier_ptx("sync", CONSUMER), "=r", [], gl.int32, False, 1)


@gluon.jit
def pass_turn(CONSUMER: gl.constexpr) -> None:
    """Lets the other consumer begin its turn, and does not wait for it."""
    gl.inline_asm_elementwise(_barrier_ptx("arrive", 1 - CONSUMER), "=r", [], gl.int32, False, 1)
