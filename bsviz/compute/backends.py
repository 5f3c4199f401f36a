"""Chooses the back end for a call."""

import importlib.util
import warnings
from functools import cache
from typing import Any

import torch

from bsviz.compute import toolchain
from bsviz.compute.checks import checked_backend
from bsviz.errors import BackendUnavailableError, PatternError
from bsviz_kernels import tuning
from bsviz_kernels.lists.tiling import largest_head_size

MAX_KERNEL_HEAD_SIZE = 256
_KERNEL_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_OLDEST_CAPABILITY = 75


@cache
def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


@cache
def card_of(device: torch.device) -> tuning.Card:
    found: Any = torch.cuda.get_device_properties(device)
    capability = 10 * found.major + found.minor
    return tuning.Card(capability, found.shared_memory_per_block_optin, found.multi_processor_count)


def obstacle(backend: str, device: torch.device) -> str | None:
    """Why the back end cannot run on the device, or None if it can."""
    reason = _platform_obstacle(backend, device)
    return toolchain.obstacle() if reason is None and backend == "triton" else reason


def _platform_obstacle(backend: str, device: torch.device) -> str | None:
    if backend == "torch":
        return None
    if not has_triton():
        return "triton is not installed (it is published for Linux only)"
    if backend == "interpreter":
        return None
    if device.type != "cuda" or torch.version.hip:
        if torch.version.hip or not torch.cuda.is_available():
            return "it needs an NVIDIA GPU, and PyTorch finds none"
        return f"it needs tensors on the GPU, and these are on {device}"
    if card_of(device).capability < _OLDEST_CAPABILITY:
        return "it needs a GPU of compute capability 7.5 or later"
    return None


def _automatic(gpu: torch.device) -> str:
    reason = obstacle("triton", gpu)
    if reason is None:
        return "triton"
    # The card suits the kernel, so the user expects it to run, and can fix what stops it.
    if _platform_obstacle("triton", gpu) is None:
        message = f"The Triton kernel cannot run: {reason}. The slower PyTorch back end runs."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return "torch"


def resolve(backend: str, device: torch.device, dtype: torch.dtype, head_size: int) -> str:
    """Returns the back end to use in place of "auto". Raises if a named back end cannot run."""
    checked_backend(backend)
    suits_kernel = dtype in _KERNEL_DTYPES and head_size <= MAX_KERNEL_HEAD_SIZE
    if backend == "auto":
        return _automatic(device) if suits_kernel and device.type == "cuda" else "torch"
    if reason := obstacle(backend, device):
        raise BackendUnavailableError(
            f'The {backend} back end is not available: {reason}. The "torch" back end runs anywhere.'
        )
    if backend != "torch" and not suits_kernel:
        raise PatternError(
            f"The kernel takes bfloat16, float16 or float32 with a head size up to "
            f"{MAX_KERNEL_HEAD_SIZE}, not {dtype} with {head_size}. "
            'The "torch" back end takes any.'
        )
    return backend


def resolve_for_lists(
    backend: str, device: torch.device, dtype: torch.dtype, head_size: int
) -> str:
    """Like `resolve`, for a call that needs the list kernels."""
    resolved = resolve(backend, device, dtype, head_size)
    if resolved != "triton" or head_size <= (limit := largest_head_size(card_of(device))):
        return resolved
    if backend == "auto":
        return "torch"
    raise PatternError(
        f"On this GPU, query_start, spans and selected_attention take head sizes up to {limit}, not "
        f'{head_size}. The "torch" back end takes any.'
    )
