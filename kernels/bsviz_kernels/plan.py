"""Everything a launch needs that does not depend on the tensors' values, built once."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from bsviz_kernels.schedule import Schedule, build_schedule
from bsviz_kernels.tiles import Tiles, retile, transpose
from bsviz_kernels.tuning import Card, Config, Configs


class Plan:
    """Schedules for one pattern a query head. The backward ones are built on first use."""

    def __init__(
        self, blocks: Sequence[Tiles], batch: int, key_heads: int, card: Card, configs: Configs
    ) -> None:
        self.blocks = tuple(blocks)
        self.batch = batch
        self.group = len(blocks) // key_heads
        self.card = card
        self.configs = configs
        self.uploads: dict[Schedule, Any] = {}
        """The launcher's copies of the schedules on the device."""
        self._tiles: dict[tuple[int, int], dict[Tiles, Tiles]] = {}

    def _retiled(self, height: int, width: int) -> dict[Tiles, Tiles]:
        if (height, width) not in self._tiles:
            self._tiles[height, width] = {
                blocks: retile(blocks, height, width) for blocks in set(self.blocks)
            }
        return self._tiles[height, width]

    def _schedule(self, tiles: dict[Tiles, Tiles], group: int, config: Config) -> Schedule:
        members = [tiles[blocks] for blocks in self.blocks]
        heads = [tuple(members[first : first + group]) for first in range(0, len(members), group)]
        return build_schedule(heads, self.batch, self.card.processors * config.residents)

    @cached_property
    def forward(self) -> Schedule:
        config = self.configs.forward
        return self._schedule(self._retiled(config.height, config.width), 1, config)

    @cached_property
    def query_grad(self) -> Schedule:
        config = self.configs.query_grad
        return self._schedule(self._retiled(config.height, config.width), 1, config)

    @cached_property
    def key_grad(self) -> Schedule:
        config = self.configs.key_grad
        by_query = self._retiled(config.width, config.height)
        by_key = {blocks: transpose(tiles) for blocks, tiles in by_query.items()}
        return self._schedule(by_key, self.group, config)

    @property
    def nbytes(self) -> int:
        """Host memory; the device holds no more than this."""
        built = [value for value in list(vars(self).values()) if isinstance(value, Schedule)]
        tiles = {tiles for shape in list(self._tiles.values()) for tiles in shape.values()}
        return sum(part.nbytes for part in built) + sum(
            part.nbytes for part in tiles | {*self.blocks}
        )
