"""The part of a launch that does not depend on the tensors' values, and so is built only once."""

from collections.abc import Sequence
from typing import Any, Literal

from bsviz_kernels.schedule import Schedule, build_schedule
from bsviz_kernels.tiles import Tiles, retile, transpose
from bsviz_kernels.tuning import Card, Config, Configs

Pass = Literal["forward", "query_grad", "key_grad"]


class Plan:
    """The schedule of each pass, built on first use.

    `blocks` holds the active blocks of each query head's pattern. With `per_sample`, it holds
    those of every sample in turn.
    """

    def __init__(
        self,
        blocks: Sequence[Tiles],
        batch: int,
        key_heads: int,
        card: Card,
        configs: Configs,
        per_sample: bool = False,
        fused: Config | None = None,
    ) -> None:
        self.blocks = tuple(blocks)
        self.batch = batch
        self.per_sample = per_sample
        self.heads = len(blocks) // batch if per_sample else len(blocks)
        self.group_size = self.heads // key_heads
        """How many query heads share one key head."""
        self.card = card
        self.configs = configs
        self.fused = fused
        """The kernel for a backward pass that need not be repeatable, if it is faster."""
        self.prepared: dict[tuple[Any, ...], Any] = {}
        """Launchers with their schedules on the device. `launch` creates them."""
        self.used_configs: dict[Pass, Config] = {}
        self._tiles: dict[tuple[int, int], dict[Tiles, Tiles]] = {}
        self._schedules: dict[tuple[Pass, Config], Schedule] = {}
        self.nbytes = self._count_bytes()
        """Bytes of host memory. The plan uses no more than this on the device."""

    def schedule(self, name: Pass, config: Config | None = None) -> Schedule:
        """`config` defaults to the plan's own for this pass."""
        config = config or getattr(self.configs, name)
        if (name, config) not in self._schedules:
            self._schedules.setdefault((name, config), self._build(name, config))
            self.nbytes = self._count_bytes()
        return self._schedules[name, config]

    def config_in_use(self, name: Pass) -> Config:
        """The configuration that has run. It is the portable one after a failed self-test."""
        return self.used_configs.get(name, getattr(self.configs, name))

    def _build(self, name: Pass, config: Config) -> Schedule:
        if name == "key_grad":
            by_query, group = self._retiled(config.tile_n, config.tile_m), self.group_size
            tiles = {blocks: transpose(each) for blocks, each in by_query.items()}
        else:
            tiles, group = self._retiled(config.tile_m, config.tile_n), 1
        members = [tiles[blocks] for blocks in self.blocks[:: config.packed_heads]]
        heads = [tuple(members[first : first + group]) for first in range(0, len(members), group)]
        workers = self.card.multiprocessors * config.programs_per_sm
        return build_schedule(heads, self.batch, workers, config.hopper, self.per_sample)

    def _retiled(self, tile_m: int, tile_n: int) -> dict[Tiles, Tiles]:
        if (tile_m, tile_n) not in self._tiles:
            self._tiles[tile_m, tile_n] = {
                blocks: retile(blocks, tile_m, tile_n) for blocks in set(self.blocks)
            }
        return self._tiles[tile_m, tile_n]

    def _count_bytes(self) -> int:
        tiles = {each for shape in list(self._tiles.values()) for each in shape.values()}
        schedule_bytes = sum(each.nbytes for each in list(self._schedules.values()))
        return schedule_bytes + sum(each.nbytes for each in tiles | {*self.blocks})
