"""Reads and writes the tables of a `Schedule` inside a kernel of any family."""

from typing import NamedTuple

import triton
import triton.language as tl

from bsviz_kernels import schedule
from bsviz_kernels.schedule import MergeField, TaskField, VisitField

# A kernel can read a global only if it is a constexpr.
TASK_FIELDS = tl.constexpr(len(TaskField))
TASK_BATCH = tl.constexpr(TaskField.BATCH.value)
TASK_HEAD = tl.constexpr(TaskField.HEAD.value)
TASK_ROW = tl.constexpr(TaskField.ROW.value)
TASK_FIRST_VISIT = tl.constexpr(TaskField.FIRST_VISIT.value)
TASK_FIRST_MASKED_VISIT = tl.constexpr(TaskField.FIRST_MASKED_VISIT.value)
TASK_END_VISIT = tl.constexpr(TaskField.END_VISIT.value)
TASK_SLOT = tl.constexpr(TaskField.SLOT.value)
NO_SLOT = tl.constexpr(schedule.NO_SLOT)

VISIT_FIELDS = tl.constexpr(len(VisitField))
VISIT_TARGET = tl.constexpr(VisitField.TARGET.value)
VISIT_MASK_ID = tl.constexpr(VisitField.MASK_ID.value)
MEMBER_SHIFT = tl.constexpr(schedule.MEMBER_SHIFT)
COLUMN_BITS = tl.constexpr((1 << schedule.MEMBER_SHIFT) - 1)

MERGE_FIELDS = tl.constexpr(len(MergeField))
MERGE_BATCH = tl.constexpr(MergeField.BATCH.value)
MERGE_HEAD = tl.constexpr(MergeField.HEAD.value)
MERGE_ROW = tl.constexpr(MergeField.ROW.value)
MERGE_FIRST_SLOT = tl.constexpr(MergeField.FIRST_SLOT.value)
MERGE_END_SLOT = tl.constexpr(MergeField.END_SLOT.value)


class Task(NamedTuple):
    """One entry of the task table. `TaskField` describes the fields."""

    batch: tl.tensor
    head: tl.tensor
    row: tl.tensor
    visit_bounds: tl.tuple
    """(first visit, first masked visit, end visit)."""
    slot: tl.tensor


@triton.jit
def task_field(tasks: tl.tensor, task: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    return tl.load(tasks + TASK_FIELDS * task + FIELD)


@triton.jit
def read_task(tasks: tl.tensor, task: tl.tensor) -> Task:
    visit_bounds = (
        task_field(tasks, task, TASK_FIRST_VISIT),
        task_field(tasks, task, TASK_FIRST_MASKED_VISIT),
        task_field(tasks, task, TASK_END_VISIT),
    )
    return Task(
        batch=task_field(tasks, task, TASK_BATCH),
        head=task_field(tasks, task, TASK_HEAD),
        row=task_field(tasks, task, TASK_ROW),
        visit_bounds=visit_bounds,
        slot=task_field(tasks, task, TASK_SLOT),
    )


@triton.jit
def write_task(
    tasks: tl.tensor,
    task: tl.tensor,
    place: tl.tuple,
    visit_bounds: tl.tuple,
    slot: tl.tensor,
    when: tl.tensor,
) -> None:
    """`place` is (batch, head, row). `when` masks the stores, or is None."""
    entry = tasks + TASK_FIELDS * task
    tl.store(entry + TASK_BATCH, place[0], when)
    tl.store(entry + TASK_HEAD, place[1], when)
    tl.store(entry + TASK_ROW, place[2], when)
    tl.store(entry + TASK_FIRST_VISIT, visit_bounds[0], when)
    tl.store(entry + TASK_FIRST_MASKED_VISIT, visit_bounds[1], when)
    tl.store(entry + TASK_END_VISIT, visit_bounds[2], when)
    tl.store(entry + TASK_SLOT, slot, when)


@triton.jit
def read_visit_range(tasks: tl.tensor, task: tl.tensor) -> tuple:
    """Returns the task's first visit and the visit after its last."""
    return task_field(tasks, task, TASK_FIRST_VISIT), task_field(tasks, task, TASK_END_VISIT)


@triton.jit
def read_target(visits: tl.tensor, visit: tl.tensor) -> tl.tensor:
    """Returns `member << MEMBER_SHIFT | column`. The member is 0 outside the dK and dV pass."""
    return tl.load(visits + VISIT_FIELDS * visit + VISIT_TARGET)


@triton.jit
def read_mask_id(visits: tl.tensor, visit: tl.tensor) -> tl.tensor:
    """Returns the index of the tile's mask, or a negative number for a full tile."""
    return tl.load(visits + VISIT_FIELDS * visit + VISIT_MASK_ID)


@triton.jit
def read_visit(visits: tl.tensor, visit: tl.tensor) -> tuple:
    return read_target(visits, visit), read_mask_id(visits, visit)
