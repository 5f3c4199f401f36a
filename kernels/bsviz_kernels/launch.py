"""The Triton back end. It picks the kernels that suit a plan, and runs them.

The functions take and return what `bsviz.compute.protocol.Backend` describes.
"""

from collections.abc import Sequence

from torch import Tensor

from bsviz_kernels import chosen_schedule, passes
from bsviz_kernels.device_schedule import on_device
from bsviz_kernels.kernel_launcher import KernelLauncher
from bsviz_kernels.launchers import BACKWARD, FORWARD, FUSED_BACKWARD, launchers_for
from bsviz_kernels.lists import passes as list_passes
from bsviz_kernels.lists.records import ChosenLists, ListPlan
from bsviz_kernels.operands import aligned, is_aligned
from bsviz_kernels.options import Options
from bsviz_kernels.passes import BoundForward, Prepared
from bsviz_kernels.plan import Pass, Plan
from bsviz_kernels.reused_kernel import option_types
from bsviz_kernels.tile_choice import Choice


def _launchers(
    kernels: Plan | Choice, names: tuple[Pass, ...], options: Options, query: Tensor, value: Tensor
) -> dict[Pass, KernelLauncher]:
    """With `options.any_order`, the fused kernel replaces both backward passes where it can."""
    if options.any_order and kernels.fused:
        configs = kernels.configs._replace(key_grad=kernels.fused)
        found = launchers_for(FUSED_BACKWARD, configs, _for_kernels(options), query, value)
        if found["key_grad"].config.fused:
            return found
    return launchers_for(names, kernels.configs, _for_kernels(options), query, value)


def _for_kernels(options: Options) -> Options:
    """Leaves out what no kernel reads, so that it does not cause a second compilation."""
    return options._replace(any_order=None) if options.any_order else options


def _prepared(
    plan: Plan | ListPlan, names: tuple[Pass, ...], options: Options, *inputs: Tensor
) -> list[Prepared] | None:
    """The tuned kernels with their schedules, or None if the list kernels have to run."""
    query, key, value = inputs
    if isinstance(plan, Plan):
        variant = names, option_types(options)
        if variant not in plan.prepared:
            launchers = _launchers(plan, names, options, query, value)
            plan.used_configs |= {name: each.config for name, each in launchers.items()}
            plan.prepared[variant] = [
                Prepared(each, on_device(plan.schedule(name, each.config), query.device))
                for name, each in launchers.items()
            ]
        return plan.prepared[variant]
    lists = plan.lists
    if not isinstance(lists, ChosenLists) or not chosen_schedule.applies(plan, query, key):
        return None
    choice = chosen_schedule.choice(plan, lists, query, value)
    return [
        Prepared(each, chosen_schedule.build(name, each.config, plan.card, lists, query, key))
        for name, each in _launchers(choice, names, options, query, value).items()
    ]


def _trimmed(tensor: Tensor, like: Tensor) -> Tensor:
    """Removes the padding that `aligned` added to the last axis of `like`."""
    size = like.shape[3]
    return tensor if tensor.shape[3] == size else tensor[..., :size].contiguous()


def forward(
    plan: Plan | ListPlan, options: Options, query: Tensor, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor]:
    inputs = aligned(query), aligned(key), aligned(value)
    if prepared := _prepared(plan, FORWARD, options, *inputs):
        output, lse = passes.forward(prepared, options, *inputs)
    else:
        assert isinstance(plan, ListPlan)
        output, lse = list_passes.forward(plan, options, *inputs)
    return _trimmed(output, value), lse


def bound_forward(plan: Plan, options: Options, *inputs: Tensor) -> BoundForward | None:
    """`passes.bound_forward`, which the plan keeps, or None if these inputs have to be copied."""
    if not all(map(is_aligned, inputs)):
        return None
    key = bound_forward, option_types(options), *(each.stride() for each in inputs)
    if key not in plan.prepared:
        prepared = _prepared(plan, FORWARD, options, *inputs)
        assert prepared
        plan.prepared[key] = passes.bound_forward(prepared, *inputs)
    bound: BoundForward = plan.prepared[key]
    return bound


def backward(
    plan: Plan | ListPlan,
    options: Options,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    results: Sequence[Tensor],
    output_grad: Tensor,
) -> tuple[Tensor, ...]:
    inputs = aligned(query), aligned(key), aligned(value)
    tensors = *inputs, aligned(results[0]), results[1], aligned(output_grad)
    prepared, options = _prepared(plan, BACKWARD, options, *inputs), _for_kernels(options)
    if prepared:
        dq, dk, dv, deltas = passes.backward(prepared, options, *tensors)
    else:
        assert isinstance(plan, ListPlan)
        dq, dk, dv, deltas = list_passes.backward(plan, options, *tensors)
    return _trimmed(dq, query), _trimmed(dk, key), _trimmed(dv, value), deltas
