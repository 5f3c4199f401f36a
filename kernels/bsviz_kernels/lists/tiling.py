"""Chooses the tiles of the list kernels, and how many programs share one list."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from bsviz_kernels.plan import Pass
from bsviz_kernels.tuning import Card, ceil_div, padded_head_size, power_of_two_at_least, tile_side

# A visit records which of its query group's lists name it in the bits of one integer.
_MAX_MERGED_LISTS = 31
# Merging lists compares every slot with every other.
_MAX_MERGED_SLOTS = 512
_T4_SHARED_BYTES = 2**16
_SMALLEST_TILE = 16
_MERGED_ROWS = 64
_MIN_VISITS_PER_SPLIT = 4
_MAX_SPLITS = 128
_PROGRAMS_PER_SM = 2


@dataclass(frozen=True, eq=False)
class Tiling:
    """The compile-time constants of a list kernel. A tile has `tile_m` rows and `tile_n` keys.

    Its rows are `tokens` consecutive queries, each with `packed_heads` query heads. Those heads have
    the same keys and the same list, so the keys are read once for all of them.
    """

    tile_m: int
    tile_n: int
    tokens: int
    packed_heads: int
    heads_per_list: int
    list_tokens: int
    """The queries that share a list: the height of a pattern's tiles, or `query_block`."""
    merged_lists: int
    """How many consecutive chosen lists are merged into one, so that a tile has enough rows."""
    block_size: int
    """The keys in a chosen block, which may need several tiles. For a pattern it is `tile_n`."""
    causal: bool
    head_size: int
    padded_head_size: int
    value_size: int
    padded_value_size: int
    warps: int
    stages: int
    overlaps_launches: bool
    """Whether a decoding step's kernels each start before the previous one ends, to hide latency."""

    @property
    def tiles_per_block(self) -> int:
        return ceil_div(self.block_size, self.tile_n)

    @property
    def group_tokens(self) -> int:
        return self.list_tokens * self.merged_lists

    @property
    def tiles_per_group(self) -> int:
        return ceil_div(self.group_tokens, self.tokens)

    @property
    def head_packs(self) -> int:
        """How many tiles it takes to hold all the heads of one list."""
        return ceil_div(self.heads_per_list, self.packed_heads)


# Equal tilings are one object, so they can be compared by identity, which is quick.
_unique_tiling = cache(Tiling)


class Problem(NamedTuple):
    """What the choice of tiles depends on. Positions and the number of keys are not part of it."""

    card: Card
    element_bytes: int
    head_size: int
    value_size: int
    heads_per_list: int
    list_tokens: int
    block_size: int
    causal: bool
    most_merged_lists: int | None
    """None for a pattern."""


def most_merged_lists(list_count: int, slots: int) -> int:
    return 1 if list_count == 1 else max(1, min(_MAX_MERGED_LISTS, _MAX_MERGED_SLOTS // slots))


def largest_head_size(card: Card) -> int:
    """Above 128, even the smallest tiles of dK and dV need more shared memory than a T4 has."""
    return 256 if card.shared_bytes > _T4_SHARED_BYTES else 128


def key_tile(card: Card, element_bytes: int, head_size: int, block_size: int) -> int:
    """The keys that one visit reads. `head_size` is the larger of those of keys and values."""
    widest = 64 if card.uses_tensor_cores(element_bytes) else 32
    return min(tile_side(block_size), widest if head_size <= 128 else widest // 2)


def most_tile_rows(query_len: int, heads_per_list: int) -> int:
    """The tallest tile for this many queries. There are only three, so few lengths compile anew."""
    rows = query_len * heads_per_list
    return 16 if rows <= 16 else 64 if rows <= 256 else 128


@cache
def choose_tiling(problem: Problem, rows: int, name: Pass) -> Tiling:
    """`rows` comes from `most_tile_rows`."""
    card, heads = problem.card, problem.heads_per_list
    padded_sizes = padded_head_size(problem.head_size), padded_head_size(problem.value_size)
    largest_size = max(padded_sizes)
    tile_n = key_tile(card, problem.element_bytes, largest_size, problem.block_size)
    on_tensor_cores = card.uses_tensor_cores(problem.element_bytes)
    if on_tensor_cores:
        tallest = 64 if name != "forward" or largest_size > 128 else 128
        tallest = 32 if largest_size > 128 and card.shared_bytes < 2**17 else tallest
    else:
        tallest = 32 if largest_size <= 128 else 16

    list_rows, merged = problem.list_tokens * heads, 1
    if problem.most_merged_lists is not None:
        wanted = min(rows, tallest, _MERGED_ROWS) // list_rows
        merged = max(1, min(wanted, problem.most_merged_lists))
    tile_m = max(_SMALLEST_TILE, min(rows, tallest, power_of_two_at_least(list_rows * merged)))
    if name == "key_grad":
        # This pass gathers its rows from many lists.
        tile_m, merged = min(tallest, 32 if card.shared_bytes > _T4_SHARED_BYTES else 16), 1
    # Heads that do not fit in one tile are spread evenly over the fewest tiles.
    packed_heads = ceil_div(heads, ceil_div(heads, tile_m))
    tokens = min(tile_m // packed_heads, problem.list_tokens * merged)
    if problem.most_merged_lists is None:
        # A tile must not cross from one row of the pattern into the next.
        tokens = power_of_two_at_least(tokens + 1) // 2

    has_room = card.shared_bytes > 2**17 and largest_size <= 128
    stages = 1 if not on_tensor_cores else 3 if has_room and name == "forward" else 2
    # Larger tiles than these spill out of the registers of four warps.
    is_large = max(tile_m, 64) * largest_size > 64 * 128 if on_tensor_cores else largest_size > 64
    return _unique_tiling(
        tile_m,
        tile_n,
        tokens,
        packed_heads,
        heads,
        problem.list_tokens,
        merged,
        problem.block_size,
        problem.causal,
        problem.head_size,
        padded_sizes[0],
        problem.value_size,
        padded_sizes[1],
        warps=8 if is_large else 4,
        stages=stages,
        overlaps_launches=card.has_tma and name == "forward" and rows == _SMALLEST_TILE,
    )


def split_count(card: Card, programs: int, longest_list: int) -> int:
    """Into how many parts to cut each list, so that a few queries still occupy the whole card."""
    wanted = card.multiprocessors * _PROGRAMS_PER_SM // programs
    return max(1, min(wanted, longest_list // _MIN_VISITS_PER_SPLIT, _MAX_SPLITS))
