"""Keeps one launcher for each compiled variant of the tuned kernels."""

from typing import Any

from torch import Tensor

from bsviz_kernels.device_schedule import is_capturing
from bsviz_kernels.hopper.self_test import passes_self_test
from bsviz_kernels.kernel_launcher import KernelLauncher
from bsviz_kernels.options import Options
from bsviz_kernels.plan import Pass
from bsviz_kernels.reused_kernel import option_types
from bsviz_kernels.tuning import Configs

FORWARD: tuple[Pass, ...] = ("forward",)
BACKWARD: tuple[Pass, ...] = ("query_grad", "key_grad")
FUSED_BACKWARD: tuple[Pass, ...] = ("key_grad",)

_launchers: dict[tuple[Any, ...], dict[Pass, KernelLauncher]] = {}


def launchers_for(
    passes: tuple[Pass, ...], configs: Configs, options: Options, query: Tensor, value: Tensor
) -> dict[Pass, KernelLauncher]:
    """The launcher of each pass. A Hopper kernel that fails its self-test is replaced."""
    sizes = query.shape[3], value.shape[3]
    own_configs = tuple([getattr(configs, name) for name in passes])
    variant = passes, own_configs, query.dtype, query.device, sizes, option_types(options)
    if variant not in _launchers:
        if is_capturing(query):
            raise RuntimeError("Call attention once with these shapes before capturing a graph.")
        chosen = dict(zip(passes, own_configs, strict=True))
        # Gluon is experimental, so a Hopper kernel has to pass a self-test before it is used.
        needs_test = query.is_cuda and any(config.hopper for config in chosen.values())
        if needs_test and not passes_self_test(passes, configs, options, query, value):
            chosen = {name: config.fallback or config for name, config in chosen.items()}
        made = {name: KernelLauncher(name, config, *sizes) for name, config in chosen.items()}
        _launchers.setdefault(variant, made)
    return _launchers[variant]
