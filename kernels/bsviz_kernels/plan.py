"""Everything a launch needs that does not depend on the tensors' values, built once."""

from collections.abc import Sequence
from typing import Any, Literal

from bsviz_kernels.schedule import Schedule, build_schedule
from bsviz_kernels.tiles import Tiles, retile, transpose
from bsviz_kernels.tuning import Card, Config, Configs

Pass = Literal["forward", "query_grad", "key_grad"]


class Plan:
    """Schedules for one pattern a query head, each built on first use."""

    def __init__(
        self, blocks: Sequence[Tiles], batch: int, key_heads: int, card: Card, configs: Configs
    ) -> None:
        self.blocks = tuple(blocks)
        self.batch = batch
        self.group = len(blocks) // key_heads
        self.card = card
        self.configs = configs
        self.on_trial = False
        self.stages: dict[tuple[Pass, ...], list[Any]] = {}
        """What the launcher keeps on the device for these passes."""
        self._tiles: dict[tuple[int, int], dict[Tiles, Tiles]] = {}
        self._schedules: dict[tuple[Pass, Config], Schedule] = {}

    def schedule(self, name: Pass) -> Schedule:
        config = getattr(self.configs, name)
        if (name, config) not in self._schedules:
            self._schedules.setdefault((name, config), self._build(name, config))
        return self._schedules[name, config]

    def _build(self, name: Pass, config: Config) -> Schedule:
        if name == "key_grad":
            by_query, group = self._retiled(config.width, config.height), self.group
            tiles = {blocks: transpose(each) for blocks, each in by_query.items()}
        else:
            tiles, group = self._retiled(config.height, config.width), 1
        members = [tiles[blocks] for blocks in self.blocks]
        heads = [tuple(members[first : first + group]) for first in range(0, len(members), group)]
        workers = self.card.processors * config.residents
        return build_schedule(heads, self.batch, workers, persistent=config.hopper)

    def _retiled(self, height: int, width: int) -> dict[Tiles, Tiles]:
        if (height, width) not in self._tiles:
            self._tiles[height, width] = {
                blocks: retile(blocks, height, width) for blocks in set(self.blocks)
            }
        return self._tiles[height, width]

    @property
    def nbytes(self) -> int:
        """Host memory; the device holds no more than this."""
        tiles = {each for shape in list(self._tiles.values()) for each in shape.values()}
        schedule_bytes = sum(each.nbytes for each in list(self._schedules.values()))
        return schedule_bytes + sum(each.nbytes for each in tiles | {*self.blocks})
