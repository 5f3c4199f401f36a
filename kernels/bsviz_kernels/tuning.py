"""Chooses tiles and launch options.

They depend on the card, the element size, the head size and the tile side, and for small tiles on
how many query heads share keys. `tile_choice.py` chooses the tile side.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple


@dataclass(frozen=True)
class Card:
    capability: int
    """Compute capability times ten: 75 for a T4, 90 for an H100."""
    shared_bytes: int
    """Shared memory that one program may use."""
    multiprocessors: int

    @property
    def has_tma(self) -> bool:
        return self.capability >= 90

    def uses_tensor_cores(self, element_bytes: int) -> bool:
        """True float32 products, and all products on a T4, run without the tensor cores."""
        return element_bytes == 2 and self.capability >= 80

    @property
    def has_tensor_memory(self) -> bool:
        """True of a B200, but not of the RTX 50 series, whose capability is 120."""
        return 100 <= self.capability < 120


@dataclass(frozen=True)
class Config:
    """One kernel's tile shape and launch settings."""

    tile_m: int
    """The tokens that a task owns: queries, or keys in the dK and dV pass."""
    tile_n: int
    """The tokens that one visit reads."""
    warps: int
    stages: int
    """The depth of the pipeline that loads the visited tiles."""
    programs_per_sm: int
    """About how many of these programs one streaming multiprocessor (SM) holds at once."""
    tma: bool = False
    """Whether a portable kernel loads through the Tensor Memory Accelerator (TMA)."""
    packed_heads: int = 1
    """How many query heads a task of a portable kernel owns. They read each key tile only once."""
    shares_rows: bool = False
    """Whether both Hopper consumers work on the same 64 keys, one for dK and one for dV."""
    fallback: "Config | None" = None
    """Only a Hopper kernel has this: the portable kernel that runs if the self-test fails."""
    fused: bool = False
    """Whether the Hopper kernel for dK and dV also adds up dQ, which is then not repeatable."""

    @property
    def rows(self) -> int:
        return self.tile_m * self.packed_heads

    @property
    def hopper(self) -> bool:
        return self.fallback is not None


class Configs(NamedTuple):
    forward: Config
    query_grad: Config
    key_grad: Config


# The interpreter has no limits of its own, so it takes an A100's choices.
INTERPRETER_CARD = Card(capability=80, shared_bytes=166_912, multiprocessors=1)

# Measured on an H200 with 16-bit elements. Keys are the tile side and the padded head size.
_SQUARE = Config(64, 64, warps=4, stages=2, programs_per_sm=2)
_TUNED = {
    (128, 128): Configs(Config(128, 64, 4, 2, 2), _SQUARE, _SQUARE),
    (128, 64): Configs(Config(64, 128, 4, 2, 3), Config(64, 64, 4, 2, 4), Config(64, 64, 4, 3, 2)),
    (64, 128): Configs(_SQUARE, _SQUARE, _SQUARE),
    (64, 64): Configs(Config(64, 64, 4, 2, 4), Config(64, 64, 4, 2, 4), Config(64, 32, 4, 3, 3)),
    (32, 128): Configs(Config(32, 32, 2, 2, 5), Config(32, 32, 2, 2, 4), Config(32, 32, 4, 2, 2)),
    (32, 64): Configs(Config(32, 32, 1, 3, 8), Config(32, 32, 1, 3, 8), Config(32, 32, 2, 3, 6)),
    (16, 128): Configs(*[Config(16, 16, 1, 2, 8)] * 3),
    (16, 64): Configs(Config(16, 16, 1, 3, 16), *[Config(16, 16, 1, 2, 16)] * 2),
}
# Here `warps` is per consumer, and `stages` is the size of the ring of visited tiles. None selects
# the portable kernel, which is as fast for that pass and shape. An entry with `tma` is also a
# portable kernel, whose settings need a Hopper card's shared memory.
_WIDE_KEY_GRAD = Config(64, 64, 4, 2, 1, shares_rows=True)
_TUNED_FOR_HOPPER: dict[tuple[int, int], tuple[Config | None, ...]] = {
    (128, 256): (Config(128, 64, 4, 2, 1), Config(128, 32, 8, 3, 1, tma=True), _WIDE_KEY_GRAD),
    (64, 256): (Config(64, 64, 4, 2, 1), Config(64, 64, 4, 2, 1, tma=True), _WIDE_KEY_GRAD),
    (128, 128): (Config(128, 128, 4, 2, 1), Config(128, 64, 4, 3, 1), Config(128, 64, 4, 3, 1)),
    (128, 64): (Config(128, 128, 4, 3, 1), None, Config(128, 128, 4, 3, 1)),
    (64, 128): (Config(64, 64, 4, 2, 2), None, None),
    (64, 64): (Config(64, 64, 4, 3, 3), Config(64, 64, 4, 3, 2), Config(64, 64, 4, 4, 2)),
}
_PACKED_ROWS = 64
HOPPER_GROUP_ROWS = 64
HOPPER_SMALLEST_HEAD = 64
HOPPER_PRODUCER_REGISTERS = 24


def hopper_registers(config: Config) -> tuple[int, int]:
    """Registers per thread: at launch, and in a consumer after the producer frees its spare ones."""
    consumers = 2 if config.shares_rows else config.tile_m // HOPPER_GROUP_ROWS
    at_launch = 512 // (config.programs_per_sm * (consumers + 1)) // 8 * 8
    at_launch = min(at_launch, 168)
    spare = at_launch * (consumers + 1) - HOPPER_PRODUCER_REGISTERS
    return at_launch, min(240, spare // consumers // 8 * 8)


def ceil_div(number: int, divisor: int) -> int:
    """Like `triton.cdiv`, which is slow on the host."""
    return -(-number // divisor)


def power_of_two_at_least(number: int) -> int:
    return 1 << (number - 1).bit_length()


@cache
def padded_head_size(head_size: int) -> int:
    """Rounds up to a power of two, as Triton's tensors need, and to 16, as its products need."""
    return max(16, power_of_two_at_least(head_size))


def tile_side(block_size: int) -> int:
    """The tile side that suits a block size: one that divides it, or else one near it."""
    for side in (128, 64, 32):
        if block_size % side == 0:
            return side
    return 16 if block_size <= 16 else 32 if block_size < 48 else 64


@cache
def choose(
    card: Card,
    element_bytes: int,
    head_size: int,
    block_size: int,
    portable: bool = False,
    value_size: int | None = None,
    alike_heads: int = 1,
) -> Configs:
    """Chooses the kernel of each pass. `portable` rules out the Hopper kernels.

    `alike_heads` consecutive query heads have the same keys and the same pattern.
    """
    value_size = value_size or head_size
    configs = _portable(card, element_bytes, max(head_size, value_size), block_size)
    if card.uses_tensor_cores(element_bytes) and max(head_size, value_size) <= 128:
        configs = _with_packed_heads(configs, card, alike_heads)
    shape = tile_side(block_size), padded_head_size(head_size)
    portable = portable or not HOPPER_SMALLEST_HEAD <= padded_head_size(value_size) <= shape[1]
    if portable or card.capability != 90 or element_bytes != 2 or shape not in _TUNED_FOR_HOPPER:
        return configs

    def best(tuned: Config | None, plain: Config) -> Config:
        # The kernel that shares rows writes dK through V's buffer, so both must be equally large.
        if tuned is None or (tuned.shares_rows and padded_head_size(value_size) != shape[1]):
            return plain
        return tuned if tuned.tma else replace(tuned, fallback=plain)

    return Configs(*map(best, _TUNED_FOR_HOPPER[shape], configs))


def fused_backward(configs: Configs, head_size: int, value_size: int) -> Config | None:
    """The fused kernel that can replace both backward passes of `configs`, if there is one."""
    by_key = configs.key_grad
    same_size = padded_head_size(head_size) == padded_head_size(value_size)
    fits = by_key.hopper and by_key.tile_m == 2 * HOPPER_GROUP_ROWS and same_size
    stages = 3 if by_key.tile_n == HOPPER_GROUP_ROWS else 2
    return replace(by_key, stages=stages, fused=True) if fits else None


def _with_packed_heads(configs: Configs, card: Card, alike_heads: int) -> Configs:
    """Fills a tile of 16 or 32 queries with more heads, up to the rows of a warp-group product."""

    def packed(config: Config) -> Config:
        heads = math.gcd(alike_heads, max(1, _PACKED_ROWS // config.tile_m))
        if heads == 1:
            return config
        warps = heads * config.tile_m // 16
        return Config(config.tile_m, config.tile_n, warps, 3, 16 // warps, card.has_tma, heads)

    return configs._replace(forward=packed(configs.forward), query_grad=packed(configs.query_grad))


def _portable(card: Card, element_bytes: int, head_size: int, block_size: int) -> Configs:
    padded_size = padded_head_size(head_size)
    # Larger accumulators than these spill out of the registers. Products without the tensor cores
    # need far more registers.
    on_tensor_cores = card.uses_tensor_cores(element_bytes)
    largest = (128 if padded_size <= 128 else 64) if on_tensor_cores else 32
    tuned = _TUNED[min(tile_side(block_size), largest), 64 if padded_size <= 64 else 128]
    # How many tiles of its own rows each pass keeps in shared memory. On a card with tensor memory,
    # Triton gives the gradients buffers of their own instead of reusing those of the inputs.
    own_tensors_by_pass = (1, 3, 4) if card.has_tensor_memory and on_tensor_cores else (1, 2, 2)
    fitted = []
    for config, own_tensors in zip(tuned, own_tensors_by_pass, strict=True):
        if not on_tensor_cores:
            config = replace(
                config, warps=4 if padded_size <= 64 else 8, stages=1, programs_per_sm=2
            )
        elif padded_size > 128:
            config = replace(config, warps=2 * config.warps, programs_per_sm=1)
        config = replace(config, tma=card.has_tma and on_tensor_cores and config.tile_m >= 32)
        row_bytes = padded_size * (2 if on_tensor_cores else 4)
        fitted.append(_fit(config, own_tensors, row_bytes, card.shared_bytes))
    return Configs(*fitted)


def _fit(config: Config, own_tensors: int, row_bytes: int, shared_bytes: int) -> Config:
    """Reduces the stages, then the tile, until an upper estimate of shared memory fits."""
    while True:
        rows = own_tensors * config.tile_m + 2 * config.tile_n * config.stages
        if rows * row_bytes + 4 * config.tile_m * config.tile_n <= shared_bytes:
            return config
        if config.stages > 2:
            config = replace(config, stages=2)
        elif config.tile_n > 16 and config.tile_n >= config.tile_m:
            config = replace(config, tile_n=config.tile_n // 2)
        elif config.tile_m > 8:
            config = replace(config, tile_m=config.tile_m // 2)
        else:
            return replace(config, stages=1)
