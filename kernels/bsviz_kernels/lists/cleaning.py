"""Turns chosen blocks into lists of key tiles, on the device.

It drops unused slots, repeats and blocks in the future, sorts the rest, and merges the lists of a
query group. In ascending order, the tiles that need no mask come first.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from bsviz_kernels.device_schedule import require_room
from bsviz_kernels.lists.geometry import NO_LIMIT, ListTables, clamp, read_span
from bsviz_kernels.lists.records import ChosenLists, Placement
from bsviz_kernels.reused_kernel import ReusedKernel, dtype_of
from bsviz_kernels.schedule import READ_AHEAD
from bsviz_kernels.tables import VISIT_FIELDS, VISIT_MASK_ID, VISIT_TARGET
from bsviz_kernels.tuning import ceil_div

# The kernel sorts by comparing all pairs of slots. Above this size, PyTorch's sort is faster.
_MAX_SLOTS_SORTED_IN_KERNEL = 512
# With many lists, one warp for each saves the barriers between warps.
_MANY_PROGRAMS = 1024


class Cleaned(NamedTuple):
    tables: ListTables
    """`bounds` is [batch, list heads, query groups, 3]. Each list has room for `capacity` visits."""
    capacity: int


@triton.jit
def _read_slots(
    blocks: tl.tuple, group: tl.tuple, index: tl.tensor, CONSTANTS: tl.constexpr
) -> tl.tensor:
    """The blocks at `index` among a query group's slots, or NO_LIMIT where no key is allowed."""
    first_slot, slots, slot_count = blocks
    first_token, query_len, span = group
    BLOCK_SIZE: tl.constexpr = CONSTANTS.block_size
    block = tl.load(first_slot + index, index < slot_count, other=-1)
    end_key = span.key_count
    if CONSTANTS.causal:
        end_token = tl.minimum(
            first_token + (index // slots + 1) * CONSTANTS.query_block, query_len
        )
        end_key = clamp(span.first_position + end_token, 0, end_key)
    return tl.where((block >= 0) & (block < tl.cdiv(end_key, BLOCK_SIZE)), block, NO_LIMIT).to(
        tl.int32
    )


@triton.jit(
    do_not_specialize=[
        *("blocks", "query_starts", "query_start", "query_len", "key_len"),
        *("list_heads", "given_lists", "slots"),
    ]
)
def clean_lists(
    blocks: tl.tensor,
    scratch: tl.tensor,
    bounds: tl.tensor,
    visits: tl.tensor,
    query_starts: tl.tensor,
    query_start: tl.int32,
    query_len: tl.int32,
    key_len: tl.int32,
    list_heads: tl.int32,
    given_lists: tl.int32,
    slots: tl.int32,
    CONSTANTS: tl.constexpr,
) -> None:
    """Writes the list of one query group. `scratch` has two numbers for each of its slots."""
    MERGED: tl.constexpr = CONSTANTS.merged_lists
    WIDTH: tl.constexpr = CONSTANTS.slots_at_once
    BLOCK_SIZE: tl.constexpr = CONSTANTS.block_size
    TILE_N: tl.constexpr = CONSTANTS.tile_n
    TILES: tl.constexpr = (BLOCK_SIZE + TILE_N - 1) // TILE_N
    if CONSTANTS.overlaps_launches:
        gdc_launch_dependents()
    program, group_count = tl.program_id(0), tl.cdiv(given_lists, MERGED)
    list_head_id, first_list = program // group_count, program % group_count * MERGED
    span = read_span(
        (query_starts, None, query_start), list_head_id // list_heads, key_len, key_len
    )
    slot_count = tl.minimum(given_lists - first_list, MERGED) * slots
    given = (blocks + (list_head_id * given_lists + first_list) * slots, slots, slot_count)
    first_token = first_list * CONSTANTS.query_block
    group = (first_token, query_len, span)
    ascending, source_lists = (
        scratch + 2 * program * MERGED * slots,
        scratch + (2 * program + 1) * MERGED * slots,
    )

    for start in range(0, slot_count, WIDTH):
        index = start + tl.arange(0, WIDTH)
        block = _read_slots(given, group, index, CONSTANTS)
        rank = index
        if not CONSTANTS.is_sorted:
            rank = tl.zeros([WIDTH], tl.int32)
            for other_start in range(0, slot_count, WIDTH):
                other_index = other_start + tl.arange(0, WIDTH)
                other = _read_slots(given, group, other_index, CONSTANTS)[None, :]
                is_tie = (other == block[:, None]) & (other_index[None, :] < index[:, None])
                rank += tl.sum(((other < block[:, None]) | is_tie).to(tl.int32), 1)
        tl.store(ascending + rank, block, index < slot_count)
        if MERGED > 1:
            tl.store(source_lists + rank, index // slots, index < slot_count)
    tl.debug_barrier()

    end_key, end_of_full_tiles = span.key_count, span.key_count
    if CONSTANTS.causal:
        end_token = tl.minimum(first_token + MERGED * CONSTANTS.query_block, query_len)
        end_key = clamp(span.first_position + end_token, 0, key_len)
        end_of_full_tiles = clamp(span.first_position + first_token + 1, 0, key_len)
    first = program * (MERGED * TILES) * slots
    block_count, full_count, tile_count = first * 0, first * 0, first * 0
    for start in range(0, slot_count, WIDTH):
        index = start + tl.arange(0, WIDTH)
        block = tl.load(ascending + index, index < slot_count, other=NO_LIMIT)
        before = tl.load(ascending + index - 1, (index > 0) & (index < slot_count), other=-1)
        is_used = block != NO_LIMIT
        is_new = is_used & (block != before)
        nth_block = block_count + tl.cumsum(is_new.to(tl.int32), 0) - 1
        entry = visits + VISIT_FIELDS * (first + nth_block * TILES)
        for tile in range(TILES):
            tl.store(entry + VISIT_FIELDS * tile + VISIT_TARGET, block * TILES + tile, is_new)
            tl.store(entry + VISIT_FIELDS * tile + VISIT_MASK_ID, 0, is_new)
        if MERGED > 1:
            tl.debug_barrier()
            bit = 1 << tl.load(source_lists + index, is_used, other=0)
            for tile in range(TILES):
                tl.atomic_or(entry + VISIT_FIELDS * tile + VISIT_MASK_ID, bit, is_used, "relaxed")
        block_start = tl.where(is_new, block, 0) * BLOCK_SIZE
        block_count += tl.sum(is_new.to(tl.int32))
        begun = clamp(tl.cdiv(end_key - block_start, TILE_N), 0, TILES)
        tile_count += tl.sum(tl.where(is_new, begun, 0))
        if MERGED == 1 and BLOCK_SIZE % TILE_N == 0:
            whole = clamp((end_of_full_tiles - block_start) // TILE_N, 0, TILES)
            full_count += tl.sum(tl.where(is_new, whole, 0))
    tl.store(bounds + 3 * program, first)
    tl.store(bounds + 3 * program + 1, first + full_count)
    tl.store(bounds + 3 * program + 2, first + tile_count)


@dataclass(frozen=True)
class _Constants:
    block_size: int
    query_block: int
    causal: bool
    tile_n: int
    merged_lists: int
    slots_at_once: int
    is_sorted: bool
    overlaps_launches: bool


_clean_lists = ReusedKernel(clean_lists)


def clean(
    lists: ChosenLists,
    placement: Placement,
    lengths: tuple[int, int],
    tile_n: int,
    merged_lists: int = 1,
    overlaps_launches: bool = False,
) -> Cleaned:
    """`lengths` is (queries, keys). The visits after a list's end are not initialised."""
    blocks = lists.blocks.contiguous()
    batch, list_heads, given_lists, slots = blocks.shape
    is_sorted = slots > _MAX_SLOTS_SORTED_IN_KERNEL
    if is_sorted:
        blocks = blocks.where(blocks >= 0, torch.iinfo(blocks.dtype).max).sort().values
    group_count, group_slots = ceil_div(given_lists, merged_lists), merged_lists * slots
    programs = batch * list_heads * group_count
    capacity = group_slots * ceil_div(lists.block_size, tile_n)
    require_room(programs * capacity)
    bounds = blocks.new_empty((batch, list_heads, group_count, 3), dtype=torch.int32)
    visits = bounds.new_empty((programs * capacity + READ_AHEAD, 2))
    scratch = bounds.new_empty(2 * programs * group_slots)

    warps = 1 if programs > _MANY_PROGRAMS else 4
    slots_at_once = 16 if group_slots <= 16 else 32 if warps == 1 else 64
    sizes = lists.block_size, lists.query_block, lists.causal, tile_n, merged_lists, slots_at_once
    constants = _Constants(*sizes, is_sorted, overlaps_launches)
    starts = placement.query_starts
    _clean_lists.launch(
        (blocks.device, blocks.dtype, dtype_of(starts), constants, warps),
        (programs, 1),
        *(blocks, scratch, bounds, visits, starts, placement.query_start),
        *(*lengths, list_heads, given_lists, slots, constants),
        num_warps=warps,
    )
    return Cleaned(ListTables(bounds, visits, None, None), capacity)
