"""Launches the kernel of one pass, and merges the rows that its schedule split."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor

from bsviz_kernels.device_schedule import DeviceSchedule, keep_if_captured
from bsviz_kernels.operands import Converter, Role, by_pointer, strides_of
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Pass
from bsviz_kernels.portable import bindings as portable_bindings
from bsviz_kernels.portable.merge import merge_slots
from bsviz_kernels.reused_kernel import ReusedKernel, stride_types
from bsviz_kernels.tuning import Config, padded_head_size

_MERGE_ROWS = 4
_MERGE_SLOTS = 8
_OPERANDS: dict[Pass, list[tuple[Role, bool]]] = {
    # q, k, v, the output
    "forward": [("own", False), ("visited", False), ("visited", True), ("output", True)],
    # q, k, v, the output, dO, dQ
    "query_grad": [
        ("own", False),
        ("visited", False),
        ("visited", True),
        ("own", True),
        ("own", True),
        ("own", False),
    ],
    # q, k, v, dO, dK, dV
    "key_grad": [
        ("visited", False),
        ("own", False),
        ("own", True),
        ("visited", True),
        ("own", False),
        ("own", True),
    ],
}
"""Each kernel's first arguments: their roles, and whether they have the head size of v."""


class Bindings(Protocol):
    """How one family of kernels takes its arguments. Each family's `bindings` module is one."""

    def kernel(self, name: Pass, config: Config) -> Any: ...

    def operand(self, config: Config, role: Role, head_size: int) -> Converter:
        """The converter for one [batch, heads, tokens, head size] tensor."""

    def visited_statistics(self, tensor: Tensor, config: Config) -> Any:
        """Converts a float32 [batch, heads, padded tokens] tensor for the dK and dV kernel."""

    def settings(
        self, name: Pass, config: Config, head_size: int, value_size: int
    ) -> tuple[tuple[Any, ...], dict[str, int]]:
        """Returns the kernels' last arguments and the compiler's flags."""


def _bindings_for(config: Config) -> Bindings:
    if not config.hopper:
        return portable_bindings
    # Imported late, so that a change in Gluon cannot break the portable kernels.
    from bsviz_kernels.hopper import bindings

    return bindings


class KernelLauncher:
    """Launches one pass's kernel for one device, dtype, pair of head sizes and set of options."""

    def __init__(self, name: Pass, config: Config, head_size: int, value_size: int) -> None:
        self.config = config
        self.bindings = _bindings_for(config)
        self._kernel = ReusedKernel(self.bindings.kernel(name, config))
        self._merge = ReusedKernel(merge_slots)
        self._converters = [
            self.bindings.operand(config, role, value_size if like_value else head_size)
            for role, like_value in _OPERANDS[name]
        ]
        self._is_persistent = config.hopper
        self._takes_pointers = not (config.hopper or config.tma)
        self._constants, self._compiler_flags = self.bindings.settings(
            name, config, head_size, value_size
        )
        # Triton plans to turn fused multiply-adds off by default.
        self._compiler_flags["enable_fp_fusion"] = True
        self._compiled_merges: set[int] = set()

    def scratch(self, schedule: DeviceSchedule, result: Tensor | None = None) -> Tensor:
        """Allocates float32 [slots, rows, padded head size] for the partial rows of `result`.

        Without `result` it allocates one number for each row.
        """
        if not schedule.slot_count:
            return schedule.no_scratch
        per_row = 1 if result is None else padded_head_size(result.shape[3])
        return schedule.no_scratch.new_empty(schedule.slot_count * self.config.rows * per_row)

    def bind(self, schedule: DeviceSchedule, like: Sequence[Tensor]) -> Callable[..., None]:
        """Returns a function that launches the kernel, with little work on the host.

        It takes the last arguments of `run`. The tensors must have the shapes and strides of `like`.
        """
        layouts = [
            (convert, tensor.shape, strides_of(tensor))
            for convert, tensor in zip(self._converters, like, strict=True)
        ]
        variant = stride_types(*map(by_pointer, like)) if self._takes_pointers else None
        tables = [schedule.tasks, schedule.visits, schedule.masks]
        programs = schedule.tasks.shape[0]
        if self._is_persistent:
            tables.append(schedule.worker_starts)
            programs = schedule.worker_starts.shape[0] - 1
        _, heads, tokens, _ = like[0].shape
        sizes, constants = (tokens, heads, heads // like[1].shape[1]), self._constants
        launch_kernel = self._kernel.bind(variant, (programs, 1), self._compiler_flags)

        def launch(options: Options, tensors: Sequence[Tensor], *more: Any) -> None:
            if schedule.is_reused:
                keep_if_captured(schedule, schedule.tasks)
            operands = [
                convert(tensor, shape, strides)
                for (convert, shape, strides), tensor in zip(layouts, tensors, strict=True)
            ]
            launch_kernel(*operands, *more, *tables, *sizes, options, *constants)

        return launch

    def run(
        self, schedule: DeviceSchedule, options: Options, tensors: Sequence[Tensor], *more: Any
    ) -> None:
        """Launches the kernel. `tensors` are as in `_OPERANDS`, and `more` are the arguments between
        them and the schedule's tables.
        """
        self.bind(schedule, tensors)(options, tensors, *more)

    def merge(
        self,
        schedule: DeviceSchedule,
        result: Tensor,
        slots: Tensor,
        lse: Tensor | None = None,
        slot_lse: Tensor | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        """Writes the split rows and the empty rows of `result`, [batch, heads, tokens, head size].

        `slots` and `slot_lse` come from `scratch`. Only the forward pass gives the last three.
        """
        count, (_, heads, tokens, size) = schedule.merges.shape[0], result.shape
        # An empty launch still compiles, so a later pattern with long rows finds the kernel ready.
        if count or size not in self._compiled_merges:
            results, padded_size = by_pointer(result), padded_head_size(size)
            self._merge.launch(
                (size, stride_types(results)),
                (count, self.config.rows // _MERGE_ROWS),
                *(results, lse, slots, slot_lse, sinks, schedule.merges, tokens, heads),
                *(self.config.tile_m, self.config.packed_heads),
                *(_MERGE_ROWS, _MERGE_SLOTS, size, padded_size),
                num_warps=max(1, padded_size // 32),
            )
            self._compiled_merges.add(size)
