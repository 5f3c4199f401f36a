"""The places where bsviz relies on Triton's internals.

Each applies only to the versions of Triton that it was tested with. Any other version runs
unchanged. tests/kernels/test_triton_internals.py fails if an internal that correctness depends on
changes.
"""

from typing import Any

import triton

UNCHECKED_DESCRIPTOR_VERSIONS = ("3.6.", "3.8.")
LOOP_BOUND_FIX_VERSIONS = ("3.6.",)
SYNCHRONISING_ARRIVAL_VERSIONS = ("3.8.",)
PRODUCT_BARRIER_VERSIONS = ("3.8.",)


def arrival_synchronises() -> bool:
    """Whether Gluon's `mbarrier.arrive` always waits for all the warps of its group first."""
    return bool(triton.__version__.startswith(SYNCHRONISING_ARRIVAL_VERSIONS))


def product_needs_barrier() -> bool:
    """Whether the Hopper forward pass at head size 128 is faster with a barrier before each Q Kᵀ.

    Triton 3.6 puts one there itself. In Triton 3.8, BigBird takes 7% longer without it.
    """
    return bool(triton.__version__.startswith(PRODUCT_BARRIER_VERSIONS))


def without_checks(descriptor_class: Any) -> Any:
    """Returns a subclass of a `TensorDescriptor` class that does not validate its arguments.

    The validation takes a third of the Python time of an attention call, and `operands.aligned`
    already guarantees what it checks.
    """
    if not triton.__version__.startswith(UNCHECKED_DESCRIPTOR_VERSIONS):
        return descriptor_class

    class UncheckedDescriptor(descriptor_class):
        def __post_init__(self) -> None:
            """Replaces the method that holds Triton's checks and nothing else."""

    return UncheckedDescriptor


def fix_interpreter_loop_bounds() -> None:
    """Lets the interpreter run a loop whose bounds were loaded from memory.

    Triton 3.6 calls int() on a one-element array for such a bound, which numpy 2.4 refuses. The fix
    affects the whole process, so only the interpreter's child process calls this.
    """
    if not triton.__version__.startswith(LOOP_BOUND_FIX_VERSIONS):
        return
    from triton.runtime import interpreter

    original = interpreter._patch_lang_tensor

    def patch_tensor_class(tensor: type, scope: Any) -> None:
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_tensor_class
