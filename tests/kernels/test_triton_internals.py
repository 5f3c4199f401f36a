"""These tests fail when the internals that `triton_internals` relies on change."""

import ast
import inspect
import os
import subprocess
import sys
import textwrap

import pytest
import torch
import triton
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.runtime import interpreter
from triton.tools.tensor_descriptor import TensorDescriptor

from bsviz_kernels import triton_internals
from bsviz_kernels.hopper import bindings as hopper
from bsviz_kernels.operands import aligned, strides_of
from bsviz_kernels.portable import bindings as portable
from bsviz_kernels.tuning import Config

both_descriptors = pytest.mark.parametrize(
    "descriptor_class", [TensorDescriptor, GluonDescriptor], ids=["triton", "gluon"]
)
CONFIG = Config(64, 64, warps=4, stages=2, programs_per_sm=1, tma=True)
VIEWS = {
    "contiguous": lambda x: x,
    "tokens first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "misaligned": lambda x: x.repeat(1, 1, 1, 2)[..., 1:65],
    "broadcast": lambda x: x[:1].expand_as(x),
    "odd head size": lambda x: x[..., :35],
    "one token": lambda x: x[:1, :1, :1],
}
LOOP_PROGRAM = """
import torch, triton, triton.language as tl
from bsviz_kernels.triton_internals import fix_interpreter_loop_bounds

@triton.jit
def count(bound, total):
    for _ in range(tl.load(bound)):
        tl.atomic_add(total, 1)

fix_interpreter_loop_bounds()
total = torch.zeros(1, dtype=torch.int32)
count[(1,)](torch.tensor([3], dtype=torch.int32), total)
print(total.item())
"""
ARRIVAL_PROGRAM = """
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

import compile_for
from bsviz_kernels.hopper.rings import make_barriers, synchronise_before_arrival, synchronise_warps

@gluon.jit
def arrive():
    barrier = make_barriers(1, 1).index(0)
    # After this, Triton's analysis of shared memory sees no reason to add a barrier.
    synchronise_warps()
    # This instruction marks the place in the PTX from which the test counts barriers.
    gl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r", [], gl.int32, False, 1)
    synchronise_before_arrival()
    mbarrier.arrive(barrier)

compiled = compile_for.compile_instead_of_launching(compile_for.CARDS["H100"])
arrive[(1,)]()
print(compiled[0][1].asm["ptx"])
"""


def output_of(program, folder, **variables):
    # Triton reads a kernel's source from its file.
    path = folder / "program.py"
    path.write_text(program)
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.check_output([sys.executable, path], env=environment, text=True)


def test_the_installed_triton_is_a_tested_version():
    # If the other tests in this file and the GPU tests pass on a new version, add it to the list.
    assert triton.__version__.startswith(triton_internals.UNCHECKED_DESCRIPTOR_VERSIONS)


@both_descriptors
def test_the_skipped_method_sets_no_field(descriptor_class):
    source = textwrap.dedent(inspect.getsource(descriptor_class.__post_init__))
    attributes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert attributes
    assert [node.attr for node in attributes if not isinstance(node.ctx, ast.Load)] == []


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("bindings", "checked_class"), [(portable, TensorDescriptor), (hopper, GluonDescriptor)]
)
def test_our_descriptors_pass_the_skipped_checks(bindings, checked_class, view):
    tensor = aligned(VIEWS[view](torch.zeros(2, 3, 70, 64, dtype=torch.float16)))
    convert = bindings.operand(CONFIG, "visited", tensor.shape[3])
    ours = vars(convert(tensor, tensor.shape, strides_of(tensor)))
    checked = vars(checked_class(**ours))
    assert checked.keys() == ours.keys()
    assert all(checked[name] is ours[name] for name in ours)


def test_the_shortcut_skips_the_checks(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.6.0")
    misaligned = torch.zeros(17)[1:], [16], [1], [16]
    with pytest.raises(AssertionError, match="aligned"):
        TensorDescriptor(*misaligned)
    assert triton_internals.without_checks(TensorDescriptor)(*misaligned).shape == [16]


@both_descriptors
@pytest.mark.parametrize("version", ["3.7.0", "3.60.0", "4.0.0"])
def test_an_untested_version_runs_unchanged(monkeypatch, descriptor_class, version):
    monkeypatch.setattr(triton, "__version__", version)
    assert triton_internals.without_checks(descriptor_class) is descriptor_class
    assert not triton_internals.arrival_synchronises()
    assert not triton_internals.product_needs_barrier()
    before = dict(vars(interpreter))
    triton_internals.fix_interpreter_loop_bounds()
    assert vars(interpreter) == before


def test_the_interpreter_runs_a_loop_with_a_loaded_bound(tmp_path):
    assert output_of(LOOP_PROGRAM, tmp_path, TRITON_INTERPRET="1") == "3\n"


def test_exactly_one_barrier_precedes_an_arrival(tmp_path):
    ptx = output_of(ARRIVAL_PROGRAM, tmp_path)
    between = ptx[ptx.index("%clock") : ptx.index("mbarrier.arrive")]
    assert between.count("bar.sync") == 1
